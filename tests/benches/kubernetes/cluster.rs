//! A real API server, with the kustomization applied, on the testbed's client.

use std::fs::File;
use std::path::PathBuf;
use std::process::Command;

use reqwest::Method;
use reqwest::blocking::Client;
use serde_json::{Value, json};
use throttle_tests::{
    CLIENT4, EtcdMember, Host, Process, repository, require, succeed, wait_until,
};

const ADMIN_TOKEN: &str = "admin";

pub struct Cluster<'a> {
    host: &'a Host,
    client: Client,
    api_server: Option<Process>,
    etcd: Vec<EtcdMember>,
}

impl<'a> Cluster<'a> {
    pub fn start(host: &'a Host) -> Self {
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
            etcd: EtcdMember::start_cluster(host, 1, &[]),
        };
        cluster.start_api_server();
        cluster.write_kubeconfig();
        let kustomization = repository().join("packaging/kubernetes");
        cluster.kubectl(&format!(
            "apply --validate=strict --kustomize {}",
            kustomization.display()
        ));
        cluster
    }

    pub fn start_api_server(&mut self) {
        let options = format!(
            "--etcd-servers={} --bind-address={CLIENT4} --advertise-address={CLIENT4} --cert-dir=certificates
             --authorization-mode=RBAC --token-auth-file=tokens.csv --service-cluster-ip-range=198.18.96.0/24
             --service-account-issuer=test --service-account-key-file=accounts.key
             --service-account-signing-key-file=accounts.key --allow-privileged
             --disable-admission-plugins=ServiceAccount",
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
        let mut kubectl = self.host.command(program("kubectl"));
        kubectl
            .env("KUBECONFIG", self.host.dir().join("admin"))
            .env("HOME", self.host.dir());
        succeed(kubectl.args(args.split_whitespace()))
            .trim()
            .to_owned()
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
    format!("https://{CLIENT4}:6443{path}")
}

fn program(name: &str) -> PathBuf {
    let folder = std::env::var_os("KUBERNETES_PROGRAMS").expect("use `cargo xtask kubernetes`");
    PathBuf::from(folder).join(name)
}
