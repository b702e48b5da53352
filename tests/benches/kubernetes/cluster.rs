//! A real control plane on the testbed's client.

use std::fs::File;
use std::path::PathBuf;
use std::process::Command;

use reqwest::Method;
use reqwest::blocking::Client;
use serde_json::{Value, json};
use throttle_tests::{
    CLIENT4, EtcdMember, Host, Process, SERVER4, Testbed, repository, require, succeed, wait_until,
};

const ADMIN_TOKEN: &str = "admin";
/// The first address of the services' range, at which pods look for the API server. It listens there itself,
/// since kube-proxy would change settings of the whole machine.
pub const API_ADDRESS: &str = "198.18.96.1";

pub const PODS: &str = "198.18.5.0/24";

pub struct Cluster<'a> {
    host: &'a Host,
    client: Client,
    api_server: Option<Process>,
    controllers: Vec<Process>,
    etcd: Vec<EtcdMember>,
}

impl<'a> Cluster<'a> {
    pub fn start(bed: &'a Testbed) -> Self {
        let host = &bed.client;
        host.ip(&format!(
            "address add {API_ADDRESS}/32 dev lo\nroute add {PODS} via {SERVER4}"
        ));
        bed.server
            .ip(&format!("route add {API_ADDRESS} via {CLIENT4}"));
        host.write(
            "tokens.csv",
            format!("{ADMIN_TOKEN},admin,admin,system:masters\n"),
        );
        let mut openssl = Command::new(require("openssl", "openssl"));
        succeed(
            openssl
                .args(["genrsa", "-out", "accounts.key"])
                .current_dir(host.dir()),
        );
        // Its thread, and so its connections, stay in the namespace.
        let client = host.enter(|| {
            Client::builder()
                .no_proxy()
                .danger_accept_invalid_certs(true)
                .build()
        });
        let mut cluster = Self {
            host,
            client: client.unwrap(),
            api_server: None,
            controllers: Vec::new(),
            etcd: EtcdMember::start_cluster(host, 1, &[]),
        };
        cluster.start_api_server();
        cluster.write_kubeconfig();
        cluster.kubectl("create serviceaccount default");
        cluster
    }

    /// The scheduler and the controller manager.
    pub fn start_controllers(&mut self) {
        let authority = format!("--root-ca-file={}", self.authority().display());
        for (name, more) in [
            ("kube-scheduler", None),
            ("kube-controller-manager", Some(authority)),
        ] {
            let mut command = self.host.command(program(name));
            command
                .args(["--leader-elect=false", "--secure-port=0", "--kubeconfig"])
                .arg(self.kubeconfig())
                .args(more);
            let log = File::create(self.host.dir().join(format!("{name}.log"))).unwrap();
            self.controllers.push(Process::spawn(command.stderr(log)));
        }
    }

    /// As it is shipped.
    pub fn apply_kustomization(&self) {
        self.kubectl(&format!(
            "apply --validate=strict --kustomize {}",
            manifests().display()
        ));
    }

    pub fn start_api_server(&mut self) {
        let options = format!(
            "--etcd-servers={} --bind-address={API_ADDRESS} --secure-port=443 --advertise-address={CLIENT4} --cert-dir=certificates
             --authorization-mode=RBAC --token-auth-file=tokens.csv --service-cluster-ip-range=198.18.96.0/24
             --service-account-issuer=test --service-account-key-file=accounts.key
             --service-account-signing-key-file=accounts.key --allow-privileged",
            self.etcd[0].url
        );
        let mut server = self.host.command(program("kube-apiserver"));
        server
            .args(options.split_whitespace())
            .current_dir(self.host.dir());
        let log = File::create(self.host.dir().join("kube-apiserver.log")).unwrap();
        self.api_server = Some(Process::spawn(server.stderr(log)));
        wait_until("the API server", || {
            let ready = self
                .client
                .get(url("/readyz"))
                .bearer_auth(ADMIN_TOKEN)
                .send();
            ready.is_ok_and(|answer| answer.status().is_success())
        });
    }

    pub fn kill_api_server(&mut self) {
        self.api_server = None;
    }

    /// As the administrator.
    pub fn kubectl(&self, args: &str) -> String {
        self.run("kubectl", args)
    }

    pub fn run(&self, tool: &str, args: &str) -> String {
        let mut command = self.host.command(program(tool));
        command
            .env("KUBECONFIG", self.kubeconfig())
            .env("HOME", self.host.dir());
        succeed(command.args(args.split_whitespace()))
            .trim()
            .to_owned()
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.host.dir().join("admin")
    }

    /// The file that vouches for the API server.
    pub fn authority(&self) -> PathBuf {
        self.host.dir().join("certificates/apiserver.crt")
    }

    fn write_kubeconfig(&self) {
        let authority = self.authority();
        let config = json!({
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": url(""), "certificate-authority": authority}}],
            "users": [{"name": "test", "user": {"token": ADMIN_TOKEN}}],
        });
        self.host.write("admin", config.to_string());
    }

    /// As the administrator, and far quicker than `kubectl`. `path` follows that of the pods.
    #[track_caller]
    pub fn call(&self, method: Method, path: &str, body: &Value) {
        let kind = if method == Method::PATCH {
            "merge-patch+json"
        } else {
            "json"
        };
        let request = (self.client).request(
            method,
            url(&format!("/api/v1/namespaces/default/pods{path}")),
        );
        let request = request.header("Content-Type", format!("application/{kind}"));
        let answer = request
            .bearer_auth(ADMIN_TOKEN)
            .body(body.to_string())
            .send()
            .unwrap();
        assert!(answer.status().is_success(), "{}", answer.text().unwrap());
    }
}

fn url(path: &str) -> String {
    format!("https://{API_ADDRESS}{path}")
}

pub fn manifests() -> PathBuf {
    repository().join("packaging/kubernetes")
}

pub fn program(name: &str) -> PathBuf {
    let folder = std::env::var_os("KUBERNETES_PROGRAMS").expect("use `cargo xtask kubernetes`");
    PathBuf::from(folder).join(name)
}
