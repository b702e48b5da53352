//! Forged packets, aimed at the server from the router.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use fastrand::Rng;
use throttle_tests::packet::{ACK, RST, SYN};
use throttle_tests::{Packet, SERVER4, Wire, client4};

use crate::PORT;
use crate::network::LossyNetwork;

/// About 20,000 packets a second, in batches that fit veth's ring beside the real traffic.
const BATCH: usize = 40;
const PAUSE: Duration = Duration::from_millis(2);

pub struct Flood {
    running: mpsc::Sender<()>,
    thread: JoinHandle<usize>,
}

impl Flood {
    pub fn start(network: &LossyNetwork) -> Self {
        let wire = Wire::sender(&network.router, LossyNetwork::TO_SERVER);
        let (running, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            let (mut random, mut sent) = (Rng::with_seed(1), 0);
            while stopped.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                sent += (0..BATCH)
                    .filter(|_| wire.send(&forge(&mut random).frame()))
                    .count();
            }
            sent
        });
        Self { running, thread }
    }

    /// Returns how many packets were sent.
    pub fn stop(self) -> usize {
        drop(self.running);
        self.thread.join().unwrap()
    }
}

fn forge(random: &mut Rng) -> Packet {
    // The router has no way back to these.
    let stranger = IpAddr::from(Ipv4Addr::new(198, 18, random.u8(2..), random.u8(..)));
    let customer = client4(random.u8(1..=100), 1);
    let (port, server) = (random.u16(32768..61000), (SERVER4, PORT));
    let blind = |random: &mut Rng, flags| {
        let packet = Packet::tcp((customer, port), server).flags(flags);
        packet.seq(random.u32(..)).ack(random.u32(..))
    };
    match random.u8(..20) {
        0 => blind(random, RST),
        1 => blind(random, ACK).payload("GET / HTTP/1.1\r\n\r\n"),
        2..6 => Packet::tcp((stranger, port), server).flags(SYN),
        6..12 => Packet::udp((stranger, port), server),
        _ => Packet::udp((client4(200, 1), port), server),
    }
}
