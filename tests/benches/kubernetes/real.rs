//! The shipped manifests and chart, run by a real node.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::time::Instant;

use serde_json::{Value, json};
use throttle::api::admission::Pool;
use throttle::demo::{Load, Outcome, Stream};
use throttle_tests::recipe::{assert_sheds, burst};
use throttle_tests::{PATIENCE, Report, Target, Testbed, require, succeed, wait_for, wait_until};

use crate::cluster::{Cluster, manifests};
use crate::node::{APP_IMAGE, IMAGE, Node};

const PORT: u16 = 8000;

struct Site<'a> {
    bed: &'a Testbed,
    cluster: &'a Cluster<'a>,
    node: Node<'a>,
}

pub fn run(report: &mut Report) {
    let bed = &Testbed::new();
    let mut cluster = Cluster::start(bed);
    cluster.start_controllers();
    let (cluster, node) = (&cluster, Node::start(&bed.server, &cluster));
    let site = Site { bed, cluster, node };
    cluster.apply_kustomization();
    site.wait_for_rollout();
    site.node.throttle("set dry_run false");

    let limited = site.run_pod("limited", &json!({"throttle/limit": "2"}), &json!({}));
    let since_address = Instant::now();
    wait_until("the pod to be protected", || site.pool("limited").is_some());
    let seconds = since_address.elapsed().as_secs_f64();
    report.check(
        "real node: time from a pod's address to its protection",
        seconds,
        "s",
        Target::at_most(2.0).floor(2.6),
    );
    site.wait_until_ready("limited");
    site.measures_and_protects_under_a_cpu_limit(report);
    site.leaves_no_gap_in_an_update(limited);
    site.leaves_nothing_after_its_removal(limited);
    site.installs_by_helm(limited);
}

impl Site<'_> {
    fn wait_for_rollout(&self) {
        self.cluster
            .kubectl("--namespace=throttle rollout status daemonset/throttle --timeout=90s");
    }

    fn pool(&self, pod: &str) -> Option<Pool> {
        self.node
            .status()?
            .admission
            .pool(&format!("default/{pod}"))
            .cloned()
    }

    /// Returns as soon as it has an address.
    fn run_pod(&self, name: &str, annotations: &Value, limits: &Value) -> SocketAddr {
        let probe = json!({"httpGet": {"port": "web", "path": "/healthz"}, "periodSeconds": 1});
        let mut pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "annotations": annotations},
            "spec": {
                "containers": [{
                    "name": "app",
                    "image": APP_IMAGE,
                    "command": [require("/usr/bin/gunicorn", "gunicorn"), format!("--bind=:{PORT}"), "--threads=16", "--worker-tmp-dir=/dev/shm", "app"],
                    "ports": [{"name": "web", "containerPort": PORT}],
                    "startupProbe": {"tcpSocket": {"port": "web"}, "periodSeconds": 1, "failureThreshold": 60},
                    "livenessProbe": probe,
                    "readinessProbe": probe,
                    "resources": {"limits": limits},
                    "volumeMounts": [{"name": "usr", "mountPath": "/usr", "readOnly": true}],
                }],
                "volumes": [{"name": "usr", "hostPath": {"path": "/usr"}}],
            },
        });
        pod["metadata"]["annotations"]["throttle/protect"] = "web/http".into();
        let file = self.bed.client.write("pod.json", pod.to_string());
        self.cluster
            .kubectl(&format!("create --filename={}", file.display()));
        let address: IpAddr = wait_for("the pod's address", || {
            self.get(name, ".status.podIP").parse().ok()
        });
        (address, PORT).into()
    }

    fn get(&self, pod: &str, field: &str) -> String {
        self.cluster
            .kubectl(&format!("get pod {pod} --output=jsonpath={{{field}}}"))
    }

    fn wait_until_ready(&self, pod: &str) {
        self.cluster
            .kubectl(&format!("wait --for=condition=Ready pod/{pod}"));
    }

    fn measures_and_protects_under_a_cpu_limit(&self, report: &mut Report) {
        const CALM: f64 = 20.0;
        let server = self.run_pod("computing", &json!({}), &json!({"cpu": "500m"}));
        self.wait_until_ready("computing");
        let ready_since = || {
            self.get(
                "computing",
                ".status.conditions[?(@.type==\"Ready\")].lastTransitionTime",
            )
        };
        let before = ready_since();
        let streams = [(CALM, 0.0..15.0), (6.0 * CALM, 15.0..35.0)];
        let streams =
            streams.map(|(rate, seconds)| Stream::new(rate, seconds).request("GET", "/compute"));
        let load = Load::new(server, streams)
            .timeout(PATIENCE)
            .start(&self.bed.client)
            .unwrap();
        // Arrivals are random, so the utilisation of one moment is too.
        let mut utilisations = Vec::new();
        let calm = wait_for("the calm to end", || {
            let pool = self.pool("computing")?;
            utilisations.extend(pool.utilisation.filter(|_| load.seconds() > 8.0));
            (load.seconds() > 14.0).then_some(pool)
        });
        let results = load.finish().unwrap();
        let capacity = results.during(22.0..34.0).goodput();
        let utilisation = utilisations.iter().sum::<f64>() / utilisations.len() as f64;
        report.note(
            "real node: what a pod with half a core serves in a surge",
            capacity,
            "/s",
        );
        for (name, ratio) in [
            ("capacity", calm.capacity_per_second.unwrap() / capacity),
            (
                "utilisation",
                utilisation * capacity / results.during(7.0..14.0).goodput(),
            ),
        ] {
            let name = format!("real node: error of its {name} before the surge");
            report.check(
                &name,
                100.0 * (ratio - 1.0).abs(),
                "%",
                Target::at_most(15.0),
            );
        }
        assert!(results.count(Outcome::BUSY) > 0, "{results}");
        let events = self
            .cluster
            .kubectl("get events --field-selector=involvedObject.name=computing,reason=Unhealthy");
        assert!(!events.contains("503"), "{events}");
        assert_eq!(
            self.get("computing", ".status.containerStatuses[0].restartCount"),
            "0",
            "{events}"
        );
        assert_eq!(ready_since(), before, "{events}");
        println!(
            "  real node: the pod stays ready in the surge, though its probes are redirected: ok"
        );
    }

    fn leaves_no_gap_in_an_update(&self, limited: SocketAddr) {
        let load = Load::new(limited, [Stream::new(100.0, 0.0..120.0)]);
        let load = load.timeout(PATIENCE).start(&self.bed.client).unwrap();
        let started = self.node.status().unwrap().started;
        self.cluster
            .kubectl("--namespace=throttle rollout restart daemonset/throttle");
        self.wait_for_rollout();
        assert!(self.node.status().unwrap().started > started);
        let mut curl = self.bed.client.command(require("curl", "curl"));
        let peak = succeed(curl.args(["-qs", &format!("http://{limited}/en/healthz")]));
        assert_eq!(peak, "2", "{}", load.so_far());
        println!("  real node: the limit holds throughout a rolling update: ok");
    }

    fn leaves_nothing_after_its_removal(&self, limited: SocketAddr) {
        let manual = include_str!("../../../docs/kubernetes.md");
        let steps = manual
            .split("## Removal")
            .nth(1)
            .unwrap()
            .split("```")
            .nth(1)
            .unwrap();
        for step in steps.lines().filter_map(|it| it.strip_prefix("kubectl ")) {
            let step = step.replace("packaging/kubernetes", manifests().to_str().unwrap());
            self.cluster.kubectl(&step.replace('\'', ""));
        }
        assert_eq!(
            burst(&self.bed.client, limited, |it| it).count(Outcome::BUSY),
            0
        );
        let left = fs::read_dir(self.node.run_dir()).unwrap().flatten();
        let left: Vec<_> = left.map(|it| it.file_name()).collect();
        assert!(left.is_empty(), "{left:?}");
        println!("  real node: removal leaves nothing: ok");
    }

    fn installs_by_helm(&self, limited: SocketAddr) {
        let chart = format!(
            "throttle {} --namespace=throttle --set=image.repository={IMAGE}",
            manifests().display()
        );
        let options = "--set=podMonitor.enabled=true,tolerations[0].key=spot";
        let rendered = self
            .cluster
            .run("helm", &format!("template {chart} {options}"));
        assert!(
            rendered.contains("kind: PodMonitor") && rendered.contains("key: spot"),
            "{rendered}"
        );

        self.cluster.kubectl(&format!(
            "apply --filename={}",
            manifests().join("namespace.yaml").display()
        ));
        self.cluster.run("helm", &format!("install {chart}"));
        self.wait_for_rollout();
        self.node.throttle("undo --all");
        assert!(self.node.status().unwrap().dry_run);
        self.cluster
            .run("helm", &format!("upgrade {chart} --set=dryRun=false"));
        self.wait_for_rollout();
        assert_sheds(&self.bed.client, limited, |it| it);
        println!("  real node: the chart installs as a dry run, and an upgrade enforces: ok");
    }
}
