//! `throttle discover`: what `run --auto` would find, as a config.

use anyhow::Result;
use toml::Value;

use super::output;

use crate::discovery::{Feedback, Finder, Host};
use crate::policy::{Discovered, Service};
use crate::text::printable;

pub fn run() -> Result<()> {
    output::line(config(&Host::after_watching()?.look(&Feedback::default())?))
}

fn config(layer: &Discovered) -> String {
    let on_host = layer.interfaces.iter().filter(|it| it.namespace.is_none());
    let interfaces: Vec<&str> = on_host.map(|it| &*it.name).collect();
    let proxies: Vec<String> = (layer.passthrough_proxies.iter())
        .map(|it| it.addr().to_string())
        .collect();
    let mut lines = vec![
        format!("interfaces = {}", Value::from(interfaces)),
        "gate = \"tc\"".to_owned(),
        "# If your proxy sets X-Forwarded-For, call this key `proxies`: clients are then told apart."
            .to_owned(),
        format!("passthrough_proxies = {}", Value::from(proxies)),
    ];
    lines.extend((layer.warnings.iter()).map(|it| format!("# Warning: {}", printable(it))));
    lines.extend((layer.left_alone.iter()).map(|it| format!("# Left alone: {it}")));
    if layer.interfaces.iter().any(|it| it.namespace.is_some()) {
        lines.push("# Services in containers need --auto, which attaches inside them.".to_owned());
    }
    let mut shared: Vec<&str> = layer.services.iter().map(|(it, _)| &*it.pool).collect();
    shared.retain(|name| !name.is_empty());
    shared.dedup();
    lines.extend((shared.iter()).map(|name| format!("\n[[pool]]\nname = \"{name}\"")));
    lines.extend(layer.services.iter().map(|(service, _)| table(service)));
    lines.join("\n")
}

fn table(service: &Service) -> String {
    let mut lines = vec![
        format!("\n[[service]]\nname = \"{}\"", service.name),
        match &service.socket {
            Some(path) => format!("socket = {}", Value::from(path.display().to_string())),
            None => format!("port = {}", service.port),
        },
        format!("protocol = \"{}\"", service.protocol),
    ];
    lines.extend(service.address.map(|it| format!("address = \"{it}\"")));
    if !service.pool.is_empty() {
        lines.push(format!("pool = \"{}\"", service.pool));
    }
    lines.join("\n")
}
