//! Ready-made networks. A client's interface is `cli0`, and every server's is `srv0`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::packet::{CLIENT_MAC, SERVER_MAC};
use crate::{Daemon, Host, require, succeed};

pub const SERVER4: IpAddr = IpAddr::V4(Ipv4Addr::new(198, 18, 0, 1));
pub const CLIENT4: IpAddr = IpAddr::V4(Ipv4Addr::new(198, 18, 0, 2));
pub const SERVER6: IpAddr = IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1));
pub const CLIENT6: IpAddr = IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 2));
/// The client also owns all of these, so a socket can bind to any.
const CLIENT_NETWORKS: [(&str, IpAddr); 2] =
    [("198.19.0.0/16", CLIENT4), ("2001:db8:1000::/36", CLIENT6)];

/// The client's address `198.19.NETWORK.HOST`.
pub const fn client4(network: u8, host: u8) -> IpAddr {
    IpAddr::V4(Ipv4Addr::new(198, 19, network, host))
}

/// The client's address `2001:db8:1000:NETWORK::HOST`.
pub const fn client6(network: u16, host: u16) -> IpAddr {
    IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0x1000, network, 0, 0, 0, host))
}

/// A client and a server on a veth pair.
pub struct Testbed {
    pub client: Host,
    pub server: Host,
}

impl Testbed {
    pub fn new() -> Self {
        let bed = Self {
            client: Host::new(),
            server: Host::new(),
        };
        bed.plug_in();
        bed
    }

    /// Both ends compute and verify checksums.
    pub fn without_offloads() -> Self {
        let bed = Self::new();
        bed.client.disable_offloads("cli0");
        bed.server.disable_offloads("srv0");
        bed
    }

    /// With `network` as a bridge between the two, which loses so many of a hundred segments.
    pub fn lossy(network: &Host, percent: u32) -> Self {
        let (client, server) = (Host::new(), Host::new());
        network.ip("link add bridge0 up type bridge");
        for (host, device, port) in [(&client, "cli0", "port0"), (&server, "srv0", "port1")] {
            host.connect(device, network, port);
            // Or a whole aggregate would be lost at once.
            host.disable_offloads(device);
            network.ip(&format!("link set {port} master bridge0"));
            let rules = format!(
                "table netdev loss {{ chain {port} {{
                     type filter hook ingress device {port} priority 0
                     meta l4proto tcp numgen random mod 100 < {percent} drop
                 }}; }}"
            );
            succeed(network.command(require("nft", "nftables")).arg(rules));
        }
        address_client(&client);
        address_server(&server, SERVER4, SERVER6);
        Self { client, server }
    }

    /// Makes the pair; needed again only after a test has deleted it.
    pub fn plug_in(&self) {
        self.client.connect("cli0", &self.server, "srv0");
        self.server
            .ip(&format!("link set srv0 address {}", text(SERVER_MAC)));
        address_client(&self.client);
        address_server(&self.server, SERVER4, SERVER6);
    }

    /// Starts a daemon on the server; see [`Host::start`].
    #[track_caller]
    pub fn start(&self, config: &str) -> Daemon {
        self.server.start(config)
    }
}

impl Default for Testbed {
    fn default() -> Self {
        Self::new()
    }
}

/// Servers on a bridge. The bridge is the client's `cli0`; its port to server N is `portN`.
pub struct Lan {
    pub client: Host,
    pub servers: Vec<Host>,
}

impl Lan {
    pub fn new(servers: usize) -> Self {
        let client = Host::new();
        client.ip("link add cli0 up type bridge");
        address_client(&client);
        let servers = (0..servers)
            .map(|index| {
                let server = Host::new();
                client.connect(&format!("port{index}"), &server, "srv0");
                client.ip(&format!("link set port{index} master cli0"));
                address_server(&server, Self::address4(index), Self::address6(index));
                server
            })
            .collect();
        Self { client, servers }
    }

    pub const fn address4(server: usize) -> IpAddr {
        IpAddr::V4(Ipv4Addr::new(198, 18, 0, 10 + server as u8))
    }

    pub const fn address6(server: usize) -> IpAddr {
        IpAddr::V6(Ipv6Addr::new(
            0x2001,
            0xdb8,
            0,
            0,
            0,
            0,
            0,
            10 + server as u16,
        ))
    }
}

fn address_client(client: &Host) {
    client.ip(&format!(
        "link set cli0 address {}
         address add {CLIENT4}/24 dev cli0
         address add {CLIENT6}/64 dev cli0 nodad",
        text(CLIENT_MAC)
    ));
    for (network, _) in CLIENT_NETWORKS {
        client.ip(&format!("route replace local {network} dev lo"));
    }
    client.sysctl("net.ipv6.ip_nonlocal_bind", "1");
}

fn address_server(server: &Host, v4: IpAddr, v6: IpAddr) {
    server.ip(&format!(
        "address add {v4}/24 dev srv0\naddress add {v6}/64 dev srv0 nodad"
    ));
    for (network, gateway) in CLIENT_NETWORKS {
        server.ip(&format!("route add {network} via {gateway}"));
    }
}

fn text(mac: [u8; 6]) -> String {
    mac.map(|byte| format!("{byte:02x}")).join(":")
}
