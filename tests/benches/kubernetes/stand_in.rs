//! Stands in for kubelet and the network plugin, on the testbed's server, for more pods than it could run.

use std::net::Ipv4Addr;

use reqwest::Method;
use serde_json::{Value, json};
use throttle_tests::{Daemon, Host, Process, Testbed, binary, require};

use crate::cluster::{API_ADDRESS, Cluster};

const NAME: &str = "node1";
const GATEWAY: &str = "198.18.5.1";
/// Runs its arguments with the files that kubelet gives a pod, in a `/run` of their own.
const WITH_SERVICE_ACCOUNT: &str = r#"
mount -nt tmpfs run /run
account=/run/secrets/kubernetes.io/serviceaccount
mkdir -p $account
cp "$AUTHORITY" $account/ca.crt
cp "$TOKEN" $account/token
printf throttle >$account/namespace
exec "$@""#;

pub struct Pod {
    pub network: Host,
    pub address: Ipv4Addr,
    _pause: Process,
}

pub fn prepare(bed: &Testbed) {
    bed.server.sysctl("net.ipv4.ip_forward", "1");
    (bed.server).ip(&format!(
        "link add cni0 up type bridge\naddress add {GATEWAY}/24 dev cni0"
    ));
    // In place of the propagation that lets the pins outlive the daemon's mount namespace.
    bed.server.mount_pins();
}

/// Creates `pod-NUMBER`, gives it a network, and reports its address.
pub fn run_pod(bed: &Testbed, cluster: &Cluster, number: usize, annotations: &Value) -> Pod {
    let container = json!({
        "name": "app",
        "image": "app",
        "ports": [{"name": "web", "containerPort": 8000}],
        "livenessProbe": {"httpGet": {"port": "web", "path": "/healthz"}},
        "readinessProbe": {"tcpSocket": {"port": 6379}},
    });
    let pod = json!({
        "metadata": {"name": format!("pod-{number}"), "annotations": annotations},
        "spec": {"nodeName": NAME, "containers": [container]},
    });
    cluster.call(Method::POST, "", &pod);

    let (network, address) = (Host::new(), Ipv4Addr::new(198, 18, 5, 2 + number as u8));
    bed.server
        .connect(&format!("veth{number}"), &network, "eth0");
    bed.server.ip(&format!("link set veth{number} master cni0"));
    network.ip(&format!(
        "address add {address}/24 dev eth0\nroute add default via {GATEWAY}"
    ));
    let pause = Process::spawn(network.command("sleep").arg("infinity"));
    let status =
        json!({"status": {"phase": "Running", "podIP": address, "podIPs": [{"ip": address}]}});
    cluster.call(Method::PATCH, &format!("/pod-{number}/status"), &status);
    Pod {
        network,
        address,
        _pause: pause,
    }
}

/// With the DaemonSet's arguments, config and service account, as the API server holds them.
pub fn run_daemon(host: &Host, cluster: &Cluster) -> Daemon {
    let get = |what: &str| cluster.kubectl(&format!("--namespace=throttle {what}"));
    let spec = get("get daemonset throttle --output=jsonpath={.spec.template.spec}");
    let spec: Value = serde_json::from_str(&spec).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let map = text(&spec["volumes"][0]["configMap"]["name"]);
    let config = get(&format!(
        r"get configmap {map} --output=jsonpath={{.data.throttle\.toml}}"
    ));
    let config = host.write("throttle.toml", config.replace("dry_run = true", ""));
    let token = get(&format!(
        "create token {}",
        text(&spec["serviceAccountName"])
    ));

    let mut command = host.command(require("unshare", "util-linux"));
    command.args(["--mount", "sh", "-ec", WITH_SERVICE_ACCOUNT, "sh"]);
    command.arg(binary()).env_clear().envs([
        ("PATH", "/usr/bin:/bin".into()),
        ("HOME", host.dir().to_owned()),
        ("AUTHORITY", cluster.authority()),
        ("TOKEN", host.write("token", token)),
        ("KUBERNETES_SERVICE_HOST", API_ADDRESS.into()),
        ("KUBERNETES_SERVICE_PORT", "443".into()),
        ("THROTTLE_RUN_DIR", host.run_dir()),
        ("THROTTLE_STATE_DIR", host.state_dir()),
    ]);
    for argument in spec["containers"][0]["args"].as_array().unwrap() {
        let argument = text(argument).replace("$(NODE)", NAME);
        command.arg(argument.replace("/etc/throttle/throttle.toml", config.to_str().unwrap()));
    }
    host.start_command(&mut command)
}
