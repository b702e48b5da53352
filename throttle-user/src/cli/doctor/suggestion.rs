//! A config for the ports that were found. It is a dry run, since the protocols are guesses.

use super::listeners::Listener;

const SSH: u16 = 22;

pub fn config(interfaces: &[&str], listeners: &[Listener]) -> String {
    let interfaces = if interfaces.is_empty() {
        &["eth0"]
    } else {
        interfaces
    };
    let mut sections = vec![format!(
        "interfaces = {}\ndry_run = true  # count what would be refused; remove this line to enforce",
        toml::Value::from(interfaces.to_vec())
    )];
    // A UDP socket that waits is as often a client's, and nobody should be locked out of SSH.
    let services = listeners.iter().filter(|listener| {
        listener.transport == "tcp"
            && listener.port != SSH
            && listener.process.as_deref() != Some("sshd")
    });
    sections.extend(services.map(service));
    sections.join("\n\n")
}

fn service(Listener { port, process, .. }: &Listener) -> String {
    let mut name = process.clone().unwrap_or_default();
    name.retain(|character| character.is_ascii_alphanumeric());
    if name.is_empty() {
        name.push_str("port");
    }
    let (protocol, remark) = match port {
        80 | 3000 | 5000 | 8000 | 8008 | 8080..=8089 | 8888 | 9200 => {
            ("http", "guessed from the port")
        }
        443 | 8443 => (
            "tls",
            "guessed from the port; \"opaque\" if clients speak HTTP/2",
        ),
        2379 | 2380 | 4317 | 50051 => ("opaque", "guessed from the port"),
        3306 | 5432 | 6379 | 11211 | 27017 => ("tcp", "guessed from the port"),
        _ => (
            "tcp",
            "\"http\" if it is HTTP/1.x, \"opaque\" if HTTP/2 or gRPC",
        ),
    };
    format!(
        "[[service]]\nname = \"{name}-{port}\"\nport = {port}\nprotocol = \"{protocol}\"  # {remark}"
    )
}
