//! Keeps kubelet's probes and hooks from being refused. A refused liveness probe would kill a busy pod, and a
//! refused `preStop` would stop it undrained.

use k8s_openapi::api::core::v1::{Container, HTTPGetAction, PodSpec, Probe};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use crate::policy::limits::MAX_ROUTE_PATH_BYTES;
use crate::policy::{Protocol, Route, Service};

/// What the probes of one port ask for.
#[derive(Default)]
pub struct Probed {
    pub paths: Vec<String>,
    /// Those that may be repeated, to see where they lead. A hook may not.
    pub checks: Vec<Check>,
    /// Whether any probe connects to it.
    pub connects: bool,
}

/// A probe's request.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Check {
    pub port: u16,
    /// With its query.
    pub target: String,
    pub headers: Vec<(String, String)>,
}

/// What to spare on `port`, or why a probe of it could be refused all the same.
pub fn of_port(spec: &PodSpec, port: u16, protocol: Protocol) -> Result<Probed, &'static str> {
    let mut probed = Probed::default();
    for container in containers(spec) {
        let declared = [
            &container.liveness_probe,
            &container.readiness_probe,
            &container.startup_probe,
        ];
        let hooks = container
            .lifecycle
            .iter()
            .flat_map(|it| [&it.post_start, &it.pre_stop])
            .flatten();
        let hooks = hooks.map(|hook| {
            (
                Probe {
                    http_get: hook.http_get.clone(),
                    ..Probe::default()
                },
                false,
            )
        });
        for (probe, may_repeat) in declared
            .into_iter()
            .flatten()
            .map(|it| (it.clone(), true))
            .chain(hooks)
        {
            let is_ours = |target: &IntOrString| match target {
                IntOrString::Int(number) => *number == i32::from(port),
                IntOrString::String(name) => port_named(container, name) == Some(port),
            };
            let path = path(&probe, is_ours, protocol)?;
            let get = probe
                .http_get
                .as_ref()
                .filter(|_| may_repeat && path.is_some());
            probed.checks.extend(get.map(|it| Check::new(port, it)));
            probed.paths.extend(path);
            probed.connects |= (probe.tcp_socket.as_ref()).is_some_and(|it| is_ours(&it.port));
        }
    }
    probed.paths.sort();
    probed.paths.dedup();
    probed.connects |= !probed.paths.is_empty();
    Ok(probed)
}

fn path(
    probe: &Probe,
    is_ours: impl Fn(&IntOrString) -> bool,
    protocol: Protocol,
) -> Result<Option<String>, &'static str> {
    if protocol == Protocol::Udp {
        return Ok(None);
    }
    // Where calls are read, a health check is never refused.
    let is_grpc = (probe.grpc.as_ref()).is_some_and(|grpc| is_ours(&IntOrString::Int(grpc.port)));
    if is_grpc && !protocol.has_headers() {
        return Err("a gRPC probe can be told from other calls only with `grpc` or `auto`");
    }
    if protocol == Protocol::Opaque
        && probe
            .tcp_socket
            .as_ref()
            .is_some_and(|it| is_ours(&it.port))
    {
        return Err("`opaque` refuses connections, a TCP probe's too");
    }
    let Some(get) = probe.http_get.as_ref().filter(|get| is_ours(&get.port)) else {
        return Ok(None);
    };
    if !protocol.has_headers() || get.scheme.as_deref() == Some("HTTPS") {
        return Err("the path of a probe or hook can be read only in plain HTTP");
    }
    let target = get.path.as_deref().unwrap_or_default();
    let path = target.split(['?', '#']).next().unwrap_or_default();
    Ok(Some(format!("/{}", path.trim_start_matches('/'))))
}

/// Exempts each of `paths`, or says why it cannot.
pub fn spare(
    service: &mut Service,
    paths: impl IntoIterator<Item = String>,
) -> Result<(), &'static str> {
    for path in paths {
        if path == "/" {
            return Err("a probe or hook leads to `/`, which every path begins with");
        }
        let is_plain = |byte: u8| byte.is_ascii_graphic() && !b"%;".contains(&byte);
        if path.len() >= MAX_ROUTE_PATH_BYTES || !path.bytes().all(is_plain) {
            return Err("the path of a probe or hook is too long, or has escapes or parameters");
        }
        service.routes.retain(|route| route.path != path);
        service.routes.push(Route {
            name: format!("probe {path}"),
            path,
            exempt: true,
            ..Route::default()
        });
    }
    Ok(())
}

pub fn warning(port: u16, reason: &str) -> String {
    format!(
        "port {port} is not protected, so that kubelet is never refused: {reason}; give it a path or a port of its own"
    )
}

impl Check {
    fn new(port: u16, get: &HTTPGetAction) -> Self {
        let headers = get.http_headers.iter().flatten();
        Self {
            port,
            target: format!(
                "/{}",
                get.path
                    .as_deref()
                    .unwrap_or_default()
                    .trim_start_matches('/')
            ),
            headers: headers
                .map(|it| (it.name.clone(), it.value.clone()))
                .collect(),
        }
    }
}

/// Sidecars are init containers.
pub fn containers(spec: &PodSpec) -> impl Iterator<Item = &Container> {
    (spec.containers.iter()).chain(spec.init_containers.iter().flatten())
}

pub fn port_named(container: &Container, name: &str) -> Option<u16> {
    let mut ports = container.ports.iter().flatten();
    let port = ports.find(|port| port.name.as_deref() == Some(name))?;
    port.container_port.try_into().ok()
}
