//! Where the operator's own SSH connection comes from.

use std::ffi::OsStr;
use std::net::IpAddr;
use std::{env, iter};

use procfs::process::Process;

const VARIABLE: &str = "SSH_CONNECTION";
/// These start their command with a clean environment, but keep the original as their own.
const SUDO_PROGRAMS: [&str; 4] = ["sudo", "sudo-rs", "su", "doas"];

pub fn client_address() -> Option<IpAddr> {
    parse(&env::var(VARIABLE).ok().or_else(variable_before_sudo)?)
}

fn variable_before_sudo() -> Option<String> {
    let parent = |process: &Process| Process::new(process.stat().ok()?.ppid).ok();
    iter::successors(Process::myself().ok(), parent)
        .filter(|process| {
            process
                .stat()
                .is_ok_and(|it| SUDO_PROGRAMS.contains(&&*it.comm))
        })
        .find_map(|process| {
            process
                .environ()
                .ok()?
                .remove(OsStr::new(VARIABLE))?
                .into_string()
                .ok()
        })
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
