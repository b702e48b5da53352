//! A client and a server, with a router between them that loses packets.

use throttle_tests::packet::SERVER_MAC;
use throttle_tests::{Host, SERVER4, require, succeed};

/// One packet in a hundred, each way. Lost in transit, so neither end's stack is told.
const LOSS: &str = "add table ip loss; \
    add chain ip loss transit { type filter hook forward priority 0; }; \
    add rule ip loss transit numgen random mod 100 == 0 counter drop";

pub struct LossyNetwork {
    pub client: Host,
    pub router: Host,
    pub server: Host,
}

impl LossyNetwork {
    /// The router's end of the server's link.
    pub const TO_SERVER: &str = "down0";

    pub fn new() -> Self {
        let (client, router, server) = (Host::new(), Host::new(), Host::new());
        router.connect("up0", &client, "cli0");
        router.connect(Self::TO_SERVER, &server, "srv0");
        client.ip("address add 198.18.1.2/24 dev cli0
             route add local 198.19.0.0/16 dev lo
             route add default via 198.18.1.1");
        router.ip("address add 198.18.1.1/24 dev up0
             address add 198.18.0.2/24 dev down0
             route add 198.19.0.0/16 via 198.18.1.2
             route add blackhole default");
        let mac = SERVER_MAC.map(|byte| format!("{byte:02x}")).join(":");
        server.ip(&format!(
            "link set srv0 address {mac}
             address add {SERVER4}/24 dev srv0
             route add default via 198.18.0.2"
        ));
        router.sysctl("net.ipv4.ip_forward", "1");
        succeed(router.command(require("nft", "nftables")).arg(LOSS));
        Self {
            client,
            router,
            server,
        }
    }

    pub fn packets_lost(&self) -> u64 {
        let rules = succeed(
            self.router
                .command(require("nft", "nftables"))
                .arg("list ruleset"),
        );
        let mut words = rules
            .split_whitespace()
            .skip_while(|word| *word != "packets");
        words.nth(1).unwrap().parse().unwrap()
    }
}
