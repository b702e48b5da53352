//! How a connection becomes a flow.
//!
//! Until the handshake ends it is one entry of a lossy array, so a SYN flood allocates nothing. A
//! connection that lost its entry, or is older than the programs, is adopted when this host sends
//! on it.

use bytemuck::Zeroable;

use super::options::{Multipath, multipath};
use crate::admission::binding;
use crate::admission::flow::{Flow, HalfOpen};
use crate::admission::memory::{HALF_OPEN_CELLS, Kernel, NEW_SOCKET_CELLS};
use crate::admission::segment::Segment;
use crate::atomic::Word;
use crate::packet::tcp_flags::{ACK, FIN, RST};

/// The bits of an entry of `NEW_SOCKETS` that tell whose it is. Cookies do not count up that far.
const SOCKET_TAG: u64 = 0xffff << 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opening {
    /// The segment is no ground for a flow.
    None,
    /// It ends a handshake.
    Handshake,
    /// It ends the handshake of a further path of a Multipath connection, and so carries only some
    /// of a conversation.
    Subflow,
    /// It is this host's payload, on a connection whose start was not seen.
    Late,
    /// The same, and the first that this host sends after payload from the client.
    LateAnswer,
}

/// What an entry has seen of the connection with a fingerprint.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Proof(u64);

impl Proof {
    /// This host's SYN or SYN-ACK, with the remote end's first sequence number.
    #[inline(always)]
    fn of_handshake(fingerprint: u64, remote_next: u32) -> Self {
        Self(fingerprint << 32 | u64::from(remote_next))
    }

    /// Payload from the client of a connection that has no flow.
    #[inline(always)]
    fn of_request(fingerprint: u64) -> Self {
        Self(!fingerprint << 32)
    }

    #[inline(always)]
    fn is_of_handshake(self, fingerprint: u64) -> bool {
        self == Self::of_handshake(fingerprint, self.remote_next())
    }

    /// 0 unless it is of a handshake.
    #[inline(always)]
    fn remote_next(self) -> u32 {
        self.0 as u32
    }
}

/// Whether a SYN, with or without ACK, is the right one for its side.
#[inline(always)]
pub fn is_valid(syn: &Segment) -> bool {
    !syn.has(RST) && syn.has(ACK) != syn.is_from_client()
}

/// Whether a SYN on the ports of `flow` may be another connection's. If not it is repeated, or
/// forged: the stack's own challenge settles which.
#[inline(always)]
pub fn may_be_new(syn: &Segment, flow: &Flow) -> bool {
    if syn.is_local {
        flow.tcp.first_sequence != syn.sequence.wrapping_add(1)
    } else {
        flow.head.is_ending != 0
    }
}

/// Notes this host's SYN or SYN-ACK.
#[inline(never)]
pub fn note(kernel: &impl Kernel, syn: &Segment) -> Option<()> {
    let (cell, fingerprint) = cell_of(kernel, syn, syn.sequence.wrapping_add(1))?;
    let [macs, rest]: [u64; 2] = bytemuck::cast(syn.link(kernel));
    cell.way_back[0].store(macs);
    cell.way_back[1].store(rest);
    (cell.proof).store(Proof::of_handshake(fingerprint, syn.acknowledgment).0);
    // The socket that is accepted inherits the cookie of the one that sends the SYN-ACK.
    new_socket(kernel, fingerprint)?.store((fingerprint & SOCKET_TAG) ^ kernel.socket());
    Some(())
}

/// Drafts the flow of a segment that has none.
#[inline(never)]
pub fn open(kernel: &impl Kernel, segment: &Segment, flow: &mut Flow) -> Opening {
    let may_matter = segment.is_from_client() || segment.is_on_service_port;
    if !may_matter || segment.has(RST) || !segment.has(ACK) {
        return Opening::None;
    }
    let (local_next, mut remote_next) = if segment.is_local {
        (segment.sequence, segment.acknowledgment)
    } else {
        (segment.acknowledgment, segment.sequence)
    };
    let Some((cell, fingerprint)) = cell_of(kernel, segment, local_next) else {
        return Opening::None;
    };
    let proof = Proof(cell.proof.load());
    let ends_handshake = segment.is_from_client() && proof.is_of_handshake(fingerprint);
    if ends_handshake {
        if cell.proof.compare_exchange(proof.0, 0).is_err() {
            return Opening::None;
        }
        if !segment.is_local {
            remote_next = proof.remote_next();
        }
    } else if !may_adopt(kernel, segment) {
        let is_request =
            segment.is_on_service_port && !segment.is_local && segment.payload_length() != 0;
        // A handshake keeps its entry, since anyone can forge such a segment.
        if is_request && proof.remote_next() == 0 {
            cell.proof.store(Proof::of_request(fingerprint).0);
        }
        return Opening::None;
    }
    draft(segment, local_next, remote_next, flow);
    flow.tcp.id = fingerprint;
    if proof == Proof::of_request(fingerprint) {
        return Opening::LateAnswer;
    } else if !ends_handshake {
        return Opening::Late;
    }
    flow.tcp.way_back = bytemuck::cast([cell.way_back[0].load(), cell.way_back[1].load()]);
    take_socket(kernel, flow);
    note_multipath(kernel, segment, flow)
}

#[inline(always)]
fn may_adopt(kernel: &impl Kernel, segment: &Segment) -> bool {
    segment.is_local
        && segment.is_on_service_port
        && segment.payload_length() != 0
        && !segment.has(FIN)
        && !binding::is_in_transit(kernel, segment)
}

#[inline(never)]
fn draft(segment: &Segment, local_next: u32, remote_next: u32, flow: &mut Flow) -> u32 {
    *flow = Flow::zeroed();
    let tcp = &mut flow.tcp;
    (flow.head.last_seen_ns, tcp.first_sequence) = (segment.at.now_ns, local_next);
    (tcp.client.next, tcp.server.next) = match segment.key.is_outbound {
        0 => (remote_next, local_next),
        _ => (local_next, remote_next),
    };
    tcp.server_start = tcp.server.next;
    for half in [&mut tcp.client, &mut tcp.server] {
        (half.acknowledged, half.metered) = (half.next, half.next);
    }
    local_next
}

/// Unless a later handshake has taken the entry.
#[inline(never)]
fn take_socket(kernel: &impl Kernel, flow: &mut Flow) -> Option<()> {
    let socket = new_socket(kernel, flow.tcp.id)?.load() ^ (flow.tcp.id & SOCKET_TAG);
    (socket & SOCKET_TAG == 0).then(|| flow.tcp.socket = socket)
}

#[inline(always)]
fn new_socket(kernel: &impl Kernel, fingerprint: u64) -> Option<&Word> {
    // The lowest bit of a fingerprint is always set.
    kernel.new_socket(((fingerprint >> 1) % NEW_SOCKET_CELLS as u64) as u32)
}

#[inline(never)]
fn note_multipath(kernel: &impl Kernel, segment: &Segment, flow: &mut Flow) -> Opening {
    match Multipath::find(kernel, segment) {
        Some(option) if option.subtype == multipath::JOIN => return Opening::Subflow,
        Some(option) => flow.tcp.multipath_keys = option.keys(kernel).unwrap_or_default(),
        None => {}
    }
    Opening::Handshake
}

/// The entry, and a fingerprint that only someone who saw this host's SYN can match.
#[inline(always)]
fn cell_of<'a>(
    kernel: &'a impl Kernel,
    segment: &Segment,
    local_next: u32,
) -> Option<(&'a HalfOpen, u64)> {
    let (hash, port) = (
        hash_of_ends(kernel, segment),
        u64::from(segment.key.client_port),
    );
    let numbers = port << u32::BITS | u64::from(local_next);
    let fingerprint = segment.at.host(kernel)?.secret.hash(hash, numbers);
    // One client's handshakes lie side by side, so those of a busy proxy stay in the cache.
    let cell = kernel.half_open((hash.wrapping_add(port) % HALF_OPEN_CELLS as u64) as u32)?;
    Some((cell, fingerprint | 1))
}

/// Of all but the client's port.
#[inline(never)]
fn hash_of_ends(kernel: &impl Kernel, segment: &Segment) -> u64 {
    let key = &segment.key;
    segment.at.host(kernel).map_or(0, |host| {
        let port = u64::from(key.server_port);
        let client = host.secret.hash(key.client.words[0], key.client.words[1]);
        let server = (host.secret).hash(key.server.words[0] ^ port, key.server.words[1]);
        host.secret.hash(client, server)
    })
}
