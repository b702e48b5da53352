//! From a pod's annotations to its services. They pass through the config's own reader, so they
//! take the same values and give the same errors.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::api::core::v1::{Pod, PodSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use toml::{Table, Value};

use super::probes::{self, Check};
use crate::discovery::at_each;
use crate::policy::{self, Policy, Pool, Service, parse};
use crate::text::excerpt;

const PREFIX: &str = "throttle/";
const PROTECT: &str = "protect";
// Whoever may create a pod chooses these, so none may reach past that pod.
#[rustfmt::skip]
const POOL_KEYS: [&str; 8] = [
    "limit", "algorithm", "min_limit", "max_limit", "queue_allowance", "patience", "latency_target",
    "soft_limit",
];
const SERVICE_KEYS: [&str; 4] = ["strict", "cors", "tenant_header", "route"];
/// A node's tables are shared by all of its pods.
const MAX_PORTS: usize = 8;
const MAX_ROUTES: usize = 32;

#[derive(Debug, Default, PartialEq)]
pub struct Protection {
    pub addresses: Vec<IpAddr>,
    /// All in one pool: a pod has one capacity.
    pub services: Vec<(Service, Pool)>,
    pub checks: Vec<Check>,
    pub warnings: Vec<String>,
    /// Of two pods with one address, the greater has it: it is not being deleted, or else is the newer.
    pub claim: (bool, Option<Time>),
    /// They change as a container restarts, which may be the only process in the pod's namespace.
    container_ids: Vec<String>,
}

pub fn full_name(pod: &Pod) -> String {
    let policy::Pod { namespace, name } = identity(pod);
    format!("{namespace}/{name}")
}

fn identity(pod: &Pod) -> policy::Pod {
    policy::Pod {
        namespace: pod.metadata.namespace.clone().unwrap_or_default(),
        name: pod.metadata.name.clone().unwrap_or_default(),
    }
}

impl Protection {
    /// `None` unless the pod asks for protection and is on the network.
    pub fn of(pod: &Pod) -> Option<Self> {
        let annotations = pod.metadata.annotations.iter().flatten();
        let settings: BTreeMap<&str, &str> = annotations
            .filter_map(|(key, value)| Some((key.strip_prefix(PREFIX)?, value.trim())))
            .collect();
        let (spec, status) = (pod.spec.as_ref()?, pod.status.as_ref()?);
        let addresses = status.pod_ips.iter().flatten();
        let mut protection = Self {
            addresses: addresses.filter_map(|it| it.ip.parse().ok()).collect(),
            claim: (
                pod.metadata.deletion_timestamp.is_none(),
                pod.metadata.creation_timestamp.clone(),
            ),
            container_ids: (status.container_statuses.iter().flatten())
                .filter_map(|it| it.container_id.clone())
                .collect(),
            ..Self::default()
        };
        // The address of a pod that has ended is given to the next.
        let has_ended = matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"));
        let is_off = (settings.get(PROTECT)).is_some_and(|it| it.eq_ignore_ascii_case("false"));
        if settings.is_empty() || is_off || has_ended || protection.addresses.is_empty() {
            return None;
        }
        match read(&settings, spec) {
            Ok(policy) => protection.adopt(policy, pod, spec),
            Err(error) => protection
                .warnings
                .push(format!("not protected: {error:#}")),
        }
        Some(protection)
    }

    fn adopt(&mut self, policy: Policy, pod: &Pod, spec: &PodSpec) {
        let pool = Pool {
            name: full_name(pod),
            ..policy.pools[0].clone()
        };
        let addresses: Vec<_> = self.addresses.iter().copied().map(Some).collect();
        for mut service in policy.services {
            let port = service.port;
            let spared = probes::of_port(spec, port, service.protocol).and_then(|probed| {
                service.reset_syns = probed.connects.then_some(false);
                probes::spare(&mut service, probed.paths).map(|()| probed.checks)
            });
            match spared {
                Ok(checks) => {
                    service.name = format!("{}:{port}", pool.name);
                    service.pod = Some(identity(pod));
                    self.services.extend(at_each(&addresses, &service, &pool));
                    self.checks.extend(checks);
                }
                Err(reason) => self.warnings.push(probes::warning(port, reason)),
            }
        }
    }
}

fn read(settings: &BTreeMap<&str, &str>, spec: &PodSpec) -> Result<Policy> {
    ensure!(
        spec.host_network != Some(true),
        "it uses the node's network; name its port in throttle's config"
    );
    let text = |value: &str| Value::from(value);
    let mut pool = Table::from_iter([("name".to_owned(), text("pod"))]);
    let mut shared = Table::from_iter([("pool".to_owned(), text("pod"))]);
    for (&key, &value) in settings {
        match key {
            PROTECT => None,
            "route" => shared.insert(key.to_owned(), routes(value)?),
            _ if SERVICE_KEYS.contains(&key) => shared.insert(key.to_owned(), text(value)),
            _ if POOL_KEYS.contains(&key) => pool.insert(key.to_owned(), text(value)),
            _ => bail!(
                "{PREFIX}{key} is not known; use {PROTECT}, {} or {}",
                POOL_KEYS.join(", "),
                SERVICE_KEYS.join(", ")
            ),
        };
    }
    let targets = settings
        .get(PROTECT)
        .context("throttle/protect is missing")?;
    let services = ports(targets, spec)?.into_iter().map(|(port, protocol)| {
        let mut service = shared.clone();
        service.insert("port".to_owned(), i64::from(port).into());
        service.insert("protocol".to_owned(), text(protocol));
        service
    });
    let config = Table::from_iter([
        ("pool".to_owned(), Value::from(vec![pool])),
        ("service".to_owned(), services.collect::<Vec<_>>().into()),
    ]);
    Policy::parse(&config.to_string()).map_err(|error| {
        // It begins with a line and a column of a text that the pod's author never saw.
        let message = error.to_string();
        anyhow!(
            "{}",
            message
                .split_once(": ")
                .map_or(&*message, |(_, cause)| cause)
        )
    })
}

fn routes(value: &str) -> Result<Value> {
    let routes = value.parse::<Value>().ok();
    let is_short = |it: &Value| it.as_array().is_some_and(|all| all.len() <= MAX_ROUTES);
    routes.filter(is_short).with_context(|| {
        format!("write {PREFIX}route as a list of up to {MAX_ROUTES}, like [{{ path = \"/export\", cost = 5 }}]")
    })
}

/// From `true`, or a list like `8080/http, admin`.
fn ports<'a>(targets: &'a str, spec: &PodSpec) -> Result<Vec<(u16, &'a str)>> {
    let mut ports = Vec::new();
    if targets.eq_ignore_ascii_case("true") {
        let declared = probes::containers(spec).flat_map(|it| it.ports.iter().flatten());
        let tcp = declared.filter(|it| it.protocol.as_deref().is_none_or(|it| it == "TCP"));
        ports.extend(tcp.map(|it| (it.container_port as u16, "auto")));
    } else {
        for target in targets.split([',', ' ', '\n']).filter(|it| !it.is_empty()) {
            let (port, protocol) = target.split_once('/').unwrap_or((target, "auto"));
            let named = probes::containers(spec).find_map(|it| probes::port_named(it, port));
            let port = named.or_else(|| parse::port(port).ok()).with_context(|| {
                format!(
                    "{:?} is neither a port nor the name of one",
                    excerpt(port, 40)
                )
            })?;
            ports.push((port, protocol));
        }
    }
    ports.sort_unstable();
    ports.dedup();
    ensure!(
        (1..=MAX_PORTS).contains(&ports.len()),
        "name 1 to {MAX_PORTS} ports in {PREFIX}{PROTECT}, like \"8080/http\""
    );
    Ok(ports)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::policy::{Limit, Protocol};

    fn protection(annotations: &Value, probe: &Value) -> Protection {
        let container = json!({
            "name": "app",
            "ports": [{"name": "web", "containerPort": 8080}, {"containerPort": 53, "protocol": "UDP"}],
            "livenessProbe": probe,
        });
        let pod = json!({
            "metadata": {"namespace": "shop", "name": "cart", "annotations": annotations},
            "spec": {"containers": [container]},
            "status": {"podIPs": [{"ip": "198.18.5.2"}, {"ip": "2001:db8:5::2"}]},
        });
        Protection::of(&serde_json::from_value(pod).unwrap()).unwrap()
    }

    #[test]
    fn every_port_and_address_of_a_pod_shares_one_pool_and_spares_its_probes() {
        let annotations = json!({
            "throttle/protect": " web/HTTP, 9090",
            "throttle/limit": "8",
            "throttle/route": "[{ path = \"/export\", cost = 5 }]",
        });
        let probe = json!({"httpGet": {"port": "web", "path": "healthz?full=1"}});
        let found = protection(&annotations, &probe);
        assert_eq!(found.warnings, [""; 0]);
        assert_eq!(found.services.len(), 4);
        for (service, pool) in &found.services {
            assert_eq!((&*pool.name, pool.limit), ("shop/cart", Limit::Fixed(8)));
            let routes = service.routes.iter().map(|it| (&*it.path, it.exempt));
            let (protocol, expected) = match service.port {
                8080 => (
                    Protocol::Http,
                    &[("/export", false), ("/healthz", true)][..],
                ),
                _ => (Protocol::Auto, &[("/export", false)][..]),
            };
            assert_eq!(
                (service.protocol, &*routes.collect::<Vec<_>>()),
                (protocol, expected)
            );
        }
    }

    #[test]
    fn hooks_are_spared_and_never_repeated() {
        let get = |path| json!({"httpGet": {"port": 8080, "path": path}});
        let container = json!({
            "name": "app",
            "lifecycle": {"postStart": get("/warm"), "preStop": get("/drain?now")},
            "startupProbe": get("up?full"),
        });
        let pod = json!({
            "metadata": {"annotations": {"throttle/protect": "8080"}},
            "spec": {"containers": [container]},
            "status": {"podIPs": [{"ip": "198.18.5.2"}]},
        });
        let found = Protection::of(&serde_json::from_value(pod).unwrap()).unwrap();
        let exempt = found.services[0].0.routes.iter().filter(|it| it.exempt);
        assert!(exempt.map(|it| &it.path).eq(["/drain", "/up", "/warm"]));
        assert!(found.checks.iter().map(|it| &it.target).eq(["/up?full"]));
    }

    #[test]
    fn a_pod_sets_its_patience() {
        let annotations = json!({"throttle/protect": "web", "throttle/patience": "3s"});
        let (_, pool) = &protection(&annotations, &Value::Null).services[0];
        assert_eq!(pool.patience.map(|it| it.as_secs()), Some(3));
    }

    #[test]
    fn only_the_port_of_a_tcp_probe_accepts_connections_while_it_is_full() {
        let annotations = json!({"throttle/protect": "web/tls, 6379/tcp"});
        let found = protection(&annotations, &json!({"tcpSocket": {"port": "web"}}));
        assert_eq!(found.services.len(), 4);
        for (service, _) in &found.services {
            assert_eq!(service.reset_syns.is_none(), service.port == 6379);
        }
    }

    #[test]
    fn a_port_with_a_grpc_probe_is_protected() {
        let probe = json!({"grpc": {"port": 8080}});
        let found = protection(&json!({"throttle/protect": "8080/grpc"}), &probe);
        assert!(!found.services.is_empty() && found.warnings.is_empty());
    }

    #[test]
    fn a_port_whose_probe_could_be_refused_is_left_alone() {
        for (protect, probe) in [
            ("true", json!({"httpGet": {"port": 8080, "path": "/"}})),
            (
                "true",
                json!({"httpGet": {"port": 8080, "path": "/up", "scheme": "HTTPS"}}),
            ),
            ("8080/tcp", json!({"grpc": {"port": 8080}})),
            (
                "8080/tcp",
                json!({"httpGet": {"port": 8080, "path": "/up"}}),
            ),
            ("8080/opaque", json!({"tcpSocket": {"port": "web"}})),
        ] {
            let found = protection(&json!({"throttle/protect": protect}), &probe);
            assert!(found.services.is_empty(), "{probe}");
            assert!(found.warnings[0].contains("kubelet"), "{probe}");
        }
    }

    #[test]
    fn a_wrong_annotation_is_named_and_protects_nothing() {
        for (key, value, named) in [
            ("protect", "htp", "htp"),
            ("protect", "80/htp", "htp"),
            ("protect", "", "1 to 8 ports"),
            ("limit", "many", "many"),
            ("route", "/export", "throttle/route"),
            ("address", "198.18.5.3", "throttle/address"),
            ("pool", "other", "throttle/pool"),
        ] {
            let mut annotations = json!({"throttle/protect": "true"});
            annotations[format!("{PREFIX}{key}")] = value.into();
            let found = protection(&annotations, &Value::Null);
            assert!(found.services.is_empty(), "{key}");
            assert!(found.warnings[0].contains(named), "{:?}", found.warnings);
        }
    }
}
