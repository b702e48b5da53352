//! Whole HTTP/2 connections on the in-memory kernel, over a network that cuts, reorders, repeats and
//! loses segments. A script of any bytes decides what happens next.

mod ends;
mod hpack;
mod peer;

use std::ops::Range;

use throttle_common::admission::layout::rules::strictness;
use throttle_common::admission::memory::in_memory::InMemory;
use throttle_common::admission::protocol::Declared;
use throttle_common::admission::protocol::Side;
use throttle_common::admission::slots::Lease;
use throttle_common::packet::tcp_flags::{ACK, PSH, RST};

pub use self::ends::{Call, Ends, Fallback};
pub(crate) use self::peer::frame;
use crate::wire::{PORT, Wire};

pub const GOLD: u16 = 7;
/// So that the peers' tables never fill.
const MAX_SCRIPTED_CALLS: usize = 30;
const MAX_SEGMENT_BYTES: usize = 60_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Loss {
    None,
    BeforeHook,
    AfterHook,
}

/// One direction of the connection.
#[derive(Default)]
struct Pipe {
    sent: usize,
    /// Each byte as it first passed the hook, and whether it has arrived.
    passed: Vec<Option<(u8, bool)>>,
    /// Those that have, up to the first gap.
    arrived: Vec<u8>,
}

pub struct Channel<'a> {
    pub ends: Ends,
    wire: Wire<'a>,
    pipes: [Pipe; 2],
}

pub fn kernel(declared: Declared) -> InMemory {
    let mut kernel = InMemory::serving(PORT, declared);
    kernel.add_tenant(b"authorization", b"gold", GOLD);
    kernel
}

/// Panics if a peer would end the connection, two copies of a byte differ, an admitted call changes,
/// a refused one reaches its handler, or anything is left over. Returns the calls.
pub fn run(script: &[u8]) -> Vec<Call> {
    let mut script = script.iter().map(|byte| usize::from(*byte));
    let mut next = || script.next();
    let (options, rules) = (next().unwrap_or_default(), next().unwrap_or_default());
    let mut kernel = kernel([Declared::Http2, Declared::Auto][rules & 1]);
    kernel.rules.unrouted.strictness = (rules >> 1 & 1) as u8 * strictness::ALWAYS;
    kernel.set_limit(1);
    let mut channel = Channel::new(&kernel, options);
    channel.ends.sends_dates = rules >> 4 & 1 != 0;
    if rules >> 2 & 3 != 0 {
        channel.flush();
    }
    while let (Some(kind), Some(size)) = (next(), next()) {
        channel.step(kind, size);
    }
    channel.flush();
    while channel.ends.answer("0", 0) {}
    channel.flush();

    let (
        Ends {
            client,
            server,
            calls,
            ..
        },
        service,
    ) = (channel.close(), kernel.the_service());
    let settings = [client, server].map(|it| it.unacknowledged_settings);
    assert_eq!(settings, [0, 0], "an acknowledgment was hidden");
    for call in calls.values().filter(|it| !it.is_cancelled) {
        assert!(call.has_ended, "a call hangs");
        assert_eq!(call.status.as_deref() != Some("0"), call.is_diverted);
    }
    let diverted = calls.values().filter(|it| it.is_diverted).count();
    assert_eq!(service.refused[0].load(), diverted as u64);
    assert_eq!(
        kernel.the_pool().in_flight.load(),
        kernel.leases().len() as u64
    );
    assert!(!kernel.leases().iter().any(Lease::is_waiting));
    assert_eq!((kernel.flow_count(), kernel.channel_count()), (0, 0));
    calls.into_values().collect()
}

impl<'a> Channel<'a> {
    /// The bits of `options` pick the peers' habits; 0 is a pair like grpc-go's.
    pub fn new(kernel: &'a InMemory, options: usize) -> Self {
        Self {
            ends: Ends::new(options),
            wire: Wire::connect(kernel, 1),
            pipes: Default::default(),
        }
    }

    /// The same after `Upgrade: h2c`, once the client's request has passed.
    pub fn upgraded(kernel: &'a InMemory, options: usize) -> Self {
        const REQUEST: &[u8] = b"GET /a HTTP/1.1\r\nHost: a\r\nUpgrade: h2c\r\n\r\n";
        const RESPONSE: &[u8] = b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: h2c\r\n\r\n";
        let mut channel = Self::new(kernel, options);
        channel.ends.begin_with(REQUEST, RESPONSE);
        channel.send(Side::Client, 0..REQUEST.len(), Loss::None);
        channel
    }

    fn step(&mut self, kind: usize, amount: usize) {
        let side = if kind & 0x10 == 0 {
            Side::Client
        } else {
            Side::Server
        };
        let loss = match kind >> 5 {
            // The hook is on the server's host.
            0 if side == Side::Client => Loss::BeforeHook,
            1 => Loss::AfterHook,
            _ => Loss::None,
        };
        let Pipe { sent, arrived, .. } = &self.pipes[side as usize];
        let (sent, arrived) = (*sent, arrived.len());
        match kind % 16 {
            0..4 if self.ends.calls.len() < MAX_SCRIPTED_CALLS => self.ends.call(amount),
            0..7 => self.send_new(side, loss),
            7..9 => self.send(side, sent..sent + 1 + amount, loss),
            9 | 10 => self.send(side, arrived..arrived + 1 + amount, loss),
            11 => self.send(side, sent.saturating_sub(amount)..sent + amount % 16, loss),
            12 => _ = self.ends.answer("0", amount),
            13 if side == Side::Client => self.ends.cancel(amount),
            13 => self.ends.client.send_settings(&[(1, 4096)]),
            14 if side == Side::Client => self.wire.kernel.set_limit(amount as u64 % 4),
            14 if amount < 32 => self.ends.server.send_settings(&[(4, 1 << 20), (1, 4096)]),
            _ => self.flush(),
        }
    }

    /// All that `side` has written and not yet sent, in one segment.
    pub fn send_new(&mut self, side: Side, loss: Loss) {
        let sent = self.pipes[side as usize].sent;
        self.send(side, sent..sent + MAX_SEGMENT_BYTES, loss);
    }

    /// The first `bytes` of that.
    pub fn send_part(&mut self, side: Side, bytes: usize) {
        let sent = self.pipes[side as usize].sent;
        self.send(side, sent..sent + bytes, Loss::None);
    }

    /// All of it, in segments of `bytes`.
    pub fn send_cut(&mut self, side: Side, bytes: usize) {
        while self.pipes[side as usize].sent < self.written(side).len() {
            self.send_part(side, bytes);
        }
    }

    /// Whether the kernel has answered in the server's place.
    pub fn is_closed(&self) -> bool {
        self.wire.forged.is_some()
    }

    /// The network delivers everything.
    pub fn flush(&mut self) {
        for _ in 0..100 {
            let mut is_done = true;
            for side in [Side::Server, Side::Client] {
                let Pipe {
                    passed, arrived, ..
                } = &self.pipes[side as usize];
                let start = arrived.len();
                let gap = passed[start..]
                    .iter()
                    .position(|it| it.is_some_and(|it| it.1));
                is_done &= start == self.written(side).len();
                self.send(
                    side,
                    start..start + gap.unwrap_or(MAX_SEGMENT_BYTES),
                    Loss::None,
                );
            }
            if is_done || self.is_closed() {
                return;
            }
        }
        panic!("the connection hangs");
    }

    /// Whether each end has got just what the other wrote.
    pub fn is_unedited(&self) -> bool {
        let is_same = |side: Side| self.pipes[side as usize].arrived == self.written(side);
        is_same(Side::Client) && is_same(Side::Server)
    }

    /// With a reset from the server.
    pub fn close(mut self) -> Ends {
        let [client, server] = &self.pipes;
        self.wire.reply(server.sent, client.arrived.len(), RST, b"");
        self.ends
    }

    /// TCP keeps the bytes that it has already.
    fn deliver_forged(&mut self) {
        if let Some((at, text)) = &self.wire.forged {
            let Pipe {
                arrived, passed, ..
            } = &mut self.pipes[Side::Server as usize];
            let known = arrived.len().checked_sub(*at).expect("it leaves a gap");
            arrived.extend(&text[known..]);
            passed.resize(passed.len().max(arrived.len()), None);
            self.ends.client_reads(arrived);
        }
    }

    fn written(&self, side: Side) -> &[u8] {
        match side {
            Side::Client => &self.ends.client.written,
            Side::Server => &self.ends.server.written,
        }
    }

    fn send(&mut self, side: Side, bytes: Range<usize>, loss: Loss) {
        let bytes = bytes.start..bytes.end.min(self.written(side).len());
        if bytes.is_empty() {
            return;
        }
        let payload = self.written(side)[bytes.clone()].to_vec();
        let [acknowledged, other_sent] = {
            let other = &self.pipes[side.other() as usize];
            [other.arrived.len(), other.sent]
        };
        let pipe = &mut self.pipes[side as usize];
        pipe.sent = pipe.sent.max(bytes.end);
        pipe.passed.resize(pipe.sent, None);
        if loss == Loss::BeforeHook {
            return;
        }
        let numbers = [bytes.start, acknowledged];
        let Some(payload) = self.wire.carry(side, numbers, PSH | ACK, &payload) else {
            return self.deliver_forged();
        };
        for (at, byte) in bytes.zip(payload).filter(|it| it.0 >= pipe.arrived.len()) {
            let (first, has_arrived) = pipe.passed[at].get_or_insert((byte, false));
            assert_eq!(
                *first, byte,
                "two copies of the {side:?}'s byte {at} differ"
            );
            *has_arrived |= loss == Loss::None;
        }
        while let Some(Some((byte, true))) = pipe.passed.get(pipe.arrived.len()) {
            pipe.arrived.push(*byte);
        }
        match side {
            Side::Client => self.ends.server_reads(&pipe.arrived),
            Side::Server => self.ends.client_reads(&pipe.arrived),
        }
        (self.wire).carry(side.other(), [other_sent, pipe.arrived.len()], ACK, b"");
    }
}
