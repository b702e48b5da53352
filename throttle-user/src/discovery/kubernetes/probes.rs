//! Keeps kubelet's probes from being refused. A refused liveness probe would kill a busy pod.

use k8s_openapi::api::core::v1::{Container, PodSpec, Probe};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use crate::policy::Protocol;

/// What the probes of one port ask for.
#[derive(Default)]
pub struct Probed {
    pub paths: Vec<String>,
    /// Whether any probe connects to it.
    pub connects: bool,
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
        for probe in declared.into_iter().flatten() {
            let is_ours = |target: &IntOrString| match target {
                IntOrString::Int(number) => *number == i32::from(port),
                IntOrString::String(name) => port_named(container, name) == Some(port),
            };
            probed.paths.extend(path(probe, is_ours, protocol)?);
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
        return Err("the path of its probe can be read only in plain HTTP");
    }
    let target = get.path.as_deref().unwrap_or_default();
    match target
        .split(['?', '#'])
        .next()
        .map(|it| it.trim_start_matches('/'))
    {
        None | Some("") => Err("its probe asks for `/`, which every path begins with"),
        Some(path) => Ok(Some(format!("/{path}"))),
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
