//! `cargo xtask kubernetes`: the DaemonSet on a real node, and then its daemon beside a crowd of pods.

mod cluster;
mod node;
mod real;
mod stand_in;

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::process::ExitCode;

use reqwest::Method;
use serde_json::json;
use throttle::api::{Client, Status};
use throttle::demo::{Load, Outcome, Stream};
use throttle_tests::crowd::{self, CROWD};
use throttle_tests::recipe::{assert_sheds, burst};
use throttle_tests::{PATIENCE, Recipe, Report, Testbed, require, succeed, wait_until};

use self::cluster::Cluster;
use self::stand_in::Pod;

fn main() -> ExitCode {
    let mut report = Report::new("Kubernetes");
    real::run(&mut report);
    with_a_stand_in(&mut report);
    report.finish()
}

fn with_a_stand_in(report: &mut Report) {
    let bed = Testbed::new();
    stand_in::prepare(&bed);
    let mut cluster = Cluster::start(&bed);
    cluster.apply_kustomization();
    let manual = include_str!("../../../docs/kubernetes.md").split("```");
    let autoscaler = manual.filter_map(|it| it.strip_prefix("yaml\n")).last();
    let autoscaler = bed.client.write("autoscaler.yaml", autoscaler.unwrap());
    cluster.kubectl(&format!(
        "apply --validate=strict --filename={}",
        autoscaler.display()
    ));
    follows_annotations(&bed, &mut cluster);

    spares_a_tcp_probe(&bed, &cluster);

    let add = |number| {
        stand_in::run_pod(
            &bed,
            &cluster,
            number + 10,
            &json!({"throttle/protect": "true"}),
        )
    };
    let _pods: Vec<Pod> = (0..CROWD).map(add).collect();
    let daemon = stand_in::run_daemon(&bed.server, &cluster);
    crowd::measure(report, ("pod", 3.8), &bed.server, &daemon, add);
}

fn status(bed: &Testbed) -> Status {
    Client::new(&bed.server.run_dir())
        .unwrap()
        .status()
        .unwrap()
}

fn wait_for_pools(bed: &Testbed, expected: &[&str]) {
    wait_until(&format!("the pools {expected:?}"), || {
        (status(bed).admission.pools.iter().map(|it| &*it.name)).eq(expected.iter().copied())
    });
}

fn limited_pod(bed: &Testbed, cluster: &Cluster, number: usize) -> Pod {
    let annotations = json!({"throttle/protect": "web/http", "throttle/limit": "2"});
    stand_in::run_pod(bed, cluster, number, &annotations)
}

fn delete(cluster: &Cluster, number: usize) {
    let at_once = json!({"gracePeriodSeconds": 0});
    cluster.call(Method::DELETE, &format!("/pod-{number}"), &at_once);
}

fn follows_annotations(bed: &Testbed, cluster: &mut Cluster) {
    let daemon = stand_in::run_daemon(&bed.server, cluster);
    let (pod, plain) = (
        limited_pod(bed, cluster, 0),
        stand_in::run_pod(bed, cluster, 1, &json!({})),
    );
    let _apps = [&pod, &plain].map(|it| Recipe::serve(&it.network));
    wait_for_pools(bed, &["default/pod-0"]);
    assert_sheds(&bed.client, (pod.address, 8000), |it| it);
    assert_sheds(&plain.network, (pod.address, 8000), |it| it);
    assert_eq!(
        burst(&bed.client, (plain.address, 8000), |it| it).count(Outcome::BUSY),
        0
    );

    let probes = Stream::new(100.0, 0.0..1.0)
        .request("GET", "/healthz")
        .named("probes");
    let load = Load::new((pod.address, 8000), [probes, Stream::new(400.0, 0.0..1.0)]);
    let results = load.timeout(PATIENCE).run(&bed.server).unwrap();
    let probes = results.stream("probes");
    assert!(results.count(Outcome::BUSY) > 0, "{results}");
    assert_eq!(probes.count(Outcome::OK), probes.records.len(), "{probes}");

    let mut curl = bed.server.command(require("curl", "curl"));
    let metrics = succeed(curl.args(["-s", "http://127.0.0.1:9464/metrics"]));
    let is_labelled =
        |line: &str| line.contains(r#"namespace="default""#) && line.contains(r#"pod="pod-0""#);
    assert!(
        metrics
            .lines()
            .any(|it| it.starts_with("throttle_pool_") && is_labelled(it)),
        "{metrics}"
    );

    let is_warned = |words| status(bed).warnings.iter().any(|it| it.contains(words));
    cluster.kill_api_server();
    wait_until("a warning", || is_warned("new pods are not protected"));
    assert_sheds(&bed.client, (pod.address, 8000), |it| it);
    cluster.start_api_server();
    cluster.kubectl("annotate pod pod-1 throttle/protect=true throttle/limit=lots");
    wait_until("the mistake to be named", || {
        is_warned("pod default/pod-1: not protected")
    });
    cluster.kubectl("annotate --overwrite pod pod-1 throttle/limit=2");
    cluster.kubectl("annotate pod pod-0 throttle/protect=false --overwrite");
    wait_for_pools(bed, &["default/pod-1"]);
    assert_sheds(&bed.client, (plain.address, 8000), |it| it);
    assert_eq!(
        burst(&bed.client, (pod.address, 8000), |it| it).count(Outcome::BUSY),
        0
    );

    delete(cluster, 0);
    delete(cluster, 1);
    wait_for_pools(bed, &[]);
    daemon.stop();
    println!("  annotations, probes, metrics and an outage of the API server: ok");
}

fn spares_a_tcp_probe(bed: &Testbed, cluster: &Cluster) {
    let annotations = json!({
        "throttle/protect": "6379/tcp, 6380/tcp",
        "throttle/limit": "1",
        "throttle/strict": "true",
    });
    let pod = stand_in::run_pod(bed, cluster, 3, &annotations);
    let listen = |port| TcpListener::bind((pod.address, port)).unwrap();
    let _silent = pod.network.enter(|| [6379, 6380].map(listen));
    let daemon = stand_in::run_daemon(&bed.server, cluster);
    let connect = |port| bed.server.enter(|| TcpStream::connect((pod.address, port)));
    let mut holder = connect(6379).unwrap();
    holder.write_all(b"PING\r\n").unwrap();
    wait_until("the pod to be full", || connect(6380).is_err());
    connect(6379).expect("the probe was refused");

    delete(cluster, 3);
    wait_for_pools(bed, &[]);
    daemon.stop();
    println!("  a full pod passes its TCP probe: ok");
}
