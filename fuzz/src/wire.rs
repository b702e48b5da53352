//! One TCP connection through the programs' logic, on the in-memory kernel.

use bytemuck::Zeroable;
use throttle_common::admission::hook::{self, Scratch};
use throttle_common::admission::memory::in_memory::InMemory;
use throttle_common::admission::memory::{Verdict, Way};
use throttle_common::admission::protocol::Side;
use throttle_common::packet::tcp_flags::{ACK, RST, SYN};
use throttle_common::packet::{Bytes, Link, Tcp, protocol};

pub const PORT: u16 = 8080;
pub const CLIENT: [u8; 4] = [198, 18, 0, 2];
const SERVER: [u8; 4] = [198, 18, 0, 1];
const IP_HEADER_BYTES: usize = 20;

/// The numbers of each end's first byte, which are about to wrap.
const CLIENT_START: u32 = u32::MAX - 20;
const SERVER_START: u32 = i32::MAX as u32 - 20;

/// Of a client's segment. Positions count from the first byte of their streams.
#[derive(Debug, PartialEq, Eq)]
pub enum Fate {
    /// With no byte changed.
    Passed,
    Dropped,
    Refused {
        reply_at: usize,
        reset_at: usize,
    },
}

pub struct Wire<'a> {
    pub kernel: &'a InMemory,
    /// What the kernel has answered to a segment that it did not carry, and from which position.
    pub forged: Option<(usize, Vec<u8>)>,
    client_port: u16,
    scratch: Box<Scratch>,
}

impl<'a> Wire<'a> {
    pub fn connect(kernel: &'a InMemory, client_port: u16) -> Self {
        let scratch = Box::new(Scratch::zeroed());
        let mut wire = Self {
            kernel,
            forged: None,
            client_port,
            scratch,
        };
        wire.send(usize::MAX, 0, SYN, b"");
        wire.reply(usize::MAX, 0, SYN | ACK, b"");
        wire.send(0, 0, ACK, b"");
        wire
    }

    /// The client sends bytes from position `at`, and has the server's up to `acknowledged`.
    pub fn send(&mut self, at: usize, acknowledged: usize, flags: u8, payload: &[u8]) -> Fate {
        let numbers = [number(CLIENT_START, at), number(SERVER_START, acknowledged)];
        let frame = frame(
            [CLIENT, SERVER],
            [self.client_port, PORT],
            numbers,
            flags,
            payload,
        );
        let (verdict, after) = self.run(Way::In, &frame);
        let copies = self.kernel.copies.take();
        match (verdict, &copies[..]) {
            (Verdict::Drop, []) => Fate::Dropped,
            (Verdict::Pass, []) => {
                assert_eq!(after, frame, "a segment that passed was changed");
                Fate::Passed
            }
            (Verdict::Pass, [reply]) => {
                let (reply, reset) = (header(reply), header(&after));
                assert_ne!(reset.flags & RST, 0);
                Fate::Refused {
                    reply_at: reply.sequence().wrapping_sub(SERVER_START) as usize,
                    reset_at: reset.sequence().wrapping_sub(CLIENT_START) as usize,
                }
            }
            _ => panic!("{verdict:?} with {} copies", copies.len()),
        }
    }

    /// The same for the server, whose segments always pass unchanged.
    pub fn reply(&mut self, at: usize, acknowledged: usize, flags: u8, payload: &[u8]) {
        let numbers = [number(SERVER_START, at), number(CLIENT_START, acknowledged)];
        let frame = frame(
            [SERVER, CLIENT],
            [PORT, self.client_port],
            numbers,
            flags,
            payload,
        );
        assert_eq!(self.run(Way::Out, &frame), (Verdict::Pass, frame));
    }

    /// Either side sends, from one position and acknowledging another. Gives the payload as it
    /// passed, or `None` if it was dropped.
    pub fn carry(
        &mut self,
        side: Side,
        [at, acknowledged]: [usize; 2],
        flags: u8,
        payload: &[u8],
    ) -> Option<Vec<u8>> {
        let (mut ends, mut ports) = ([CLIENT, SERVER], [self.client_port, PORT]);
        let (mut starts, mut way) = ([CLIENT_START, SERVER_START], Way::In);
        if side == Side::Server {
            ends.reverse();
            ports.reverse();
            starts.reverse();
            way = Way::Out;
        }
        let numbers = [number(starts[0], at), number(starts[1], acknowledged)];
        let frame = frame(ends, ports, numbers, flags, payload);
        let (verdict, mut after) = self.run(way, &frame);
        let redirected = (verdict == Verdict::Redirect).then(|| after.clone());
        if let Some(reply) = self.kernel.copies.take().pop().or(redirected) {
            let tcp = header(&reply);
            let text = &reply[IP_HEADER_BYTES + tcp.header_length() as usize..];
            if !text.is_empty() {
                let at = tcp.sequence().wrapping_sub(SERVER_START) as usize;
                self.forged = Some((at, text.to_vec()));
            }
            return None;
        }
        assert_eq!(after.len(), frame.len());
        (verdict == Verdict::Pass).then(|| after.split_off(2 * IP_HEADER_BYTES))
    }

    fn run(&mut self, way: Way, frame: &[u8]) -> (Verdict, Vec<u8>) {
        self.kernel.frame.replace(frame.to_vec());
        self.kernel.now_ns.update(|now_ns| now_ns + 1000);
        let verdict = hook::packet(self.kernel, &mut self.scratch, Link::Ip, way);
        (verdict.unwrap_or(Verdict::Pass), self.kernel.frame.take())
    }
}

fn number(start: u32, position: usize) -> u32 {
    start.wrapping_add(position as u32)
}

fn header(frame: &[u8]) -> Tcp {
    frame.read(IP_HEADER_BYTES as u32).expect("it is TCP")
}

/// With no checksums, which nothing here reads.
fn frame(
    ends: [[u8; 4]; 2],
    ports: [u16; 2],
    numbers: [u32; 2],
    flags: u8,
    payload: &[u8],
) -> Vec<u8> {
    let [high, low] = ((2 * IP_HEADER_BYTES + payload.len()) as u16).to_be_bytes();
    [
        &[0x45, 0, high, low, 0, 0, 0, 0, 64, protocol::TCP, 0, 0],
        ends.as_flattened(),
        ports.map(u16::to_be_bytes).as_flattened(),
        numbers.map(u32::to_be_bytes).as_flattened(),
        &[5 << 4, flags, 0xff, 0xff, 0, 0, 0, 0],
        payload,
    ]
    .concat()
}
