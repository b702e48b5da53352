//! Where the operator's own SSH connection comes from.

use std::net::IpAddr;
use std::os::unix::process::parent_id;
use std::{env, fs, iter};

const VARIABLE: &str = "SSH_CONNECTION";
/// These start their command with a clean environment, but keep the original as their own.
const ESCALATORS: [&str; 4] = ["sudo", "sudo-rs", "su", "doas"];

pub fn client_address() -> Option<IpAddr> {
    parse(&env::var(VARIABLE).ok().or_else(variable_before_sudo)?)
}

fn variable_before_sudo() -> Option<String> {
    let parent = |pid: &u32| status_field(*pid, "PPid:")?.parse().ok();
    iter::successors(Some(parent_id()), parent)
        .filter(|pid| status_field(*pid, "Name:").is_some_and(|name| ESCALATORS.contains(&&*name)))
        .find_map(|pid| {
            let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
            (String::from_utf8_lossy(&environment).split('\0'))
                .find_map(|pair| pair.strip_prefix(VARIABLE)?.strip_prefix('='))
                .map(str::to_owned)
        })
}

fn status_field(pid: u32, label: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(label))?;
    Some(value.trim().to_owned())
}

/// The value is the client's address and port, then the server's. An address may have a `%zone`.
fn parse(connection: &str) -> Option<IpAddr> {
    let address: IpAddr = connection.split([' ', '%']).next()?.parse().ok()?;
    Some(address.to_canonical())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_client_address_is_read() {
        for (connection, address) in [
            ("192.0.2.7 50000 192.0.2.1 22", "192.0.2.7"),
            ("::ffff:192.0.2.7 50000 ::ffff:192.0.2.1 22", "192.0.2.7"),
            ("fe80::7%eth0 50000 fe80::1%eth0 22", "fe80::7"),
        ] {
            assert_eq!(parse(connection), Some(address.parse().unwrap()));
        }
    }
}
