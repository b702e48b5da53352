//! A config for the ports that were found. It is a dry run, since the protocols are guesses.

use super::gate;
use crate::discovery::{Inventory, Listener};
use crate::kernel::Survey;

pub fn config(interfaces: &[&str], inventory: &Inventory) -> String {
    let mut interfaces = interfaces.to_vec();
    let mut lines =
        vec!["dry_run = true  # count what would be refused; remove this line to enforce"];
    if (interfaces.iter()).any(|name| Survey::of(name).is_ok_and(|it| gate::is_better_at_tc(&it))) {
        lines.push("gate = \"tc\"  # XDP would turn off this driver's receive offloads");
    }
    let addresses = inventory.proxy_addresses().map(|it| it.to_string());
    let proxies = format!(
        "# If the proxy sets X-Forwarded-For, call this key `proxies`: clients are then told apart.\n\
         passthrough_proxies = {}",
        toml::Value::from(addresses.collect::<Vec<_>>())
    );
    let applications: Vec<&Listener> = inventory.behind_proxy().collect();
    let mut services: Vec<&Listener> = (inventory.listeners().iter())
        .filter(|it| applications.contains(it) || !(it.is_loopback_only() || it.is_management()))
        .collect();
    if !applications.is_empty() {
        services.retain(|it| inventory.proxies().all(|proxy| proxy != *it));
        interfaces.push("lo");
        lines.push(&proxies);
    } else if interfaces.is_empty() {
        interfaces.push("eth0");
    }
    services.dedup_by_key(|listener| listener.port);
    let head = format!(
        "interfaces = {}\n{}",
        toml::Value::from(interfaces),
        lines.join("\n")
    );
    let sections = std::iter::once(head).chain(services.into_iter().map(service));
    sections.collect::<Vec<_>>().join("\n\n")
}

fn service(listener: &Listener) -> String {
    let (name, port) = (listener.name(), listener.port);
    let guess = "guessed from the port";
    let (protocol, remark) = match port {
        80 | 3000 | 5000 | 8000 | 8008 | 8080..=8089 | 8888 | 9200 => ("http", guess),
        443 | 8443 => ("tls", guess),
        2379 | 2380 => ("opaque", guess),
        4317 | 50051 => ("grpc", guess),
        3306 | 5432 | 6379 | 11211 | 27017 => ("tcp", guess),
        _ => (
            "auto",
            "HTTP or TLS; \"tcp\" for other requests and replies",
        ),
    };
    format!("[[service]]\nname = \"{name}\"\nport = {port}\nprotocol = \"{protocol}\"  # {remark}")
}
