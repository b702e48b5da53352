//! What the programs for Unix sockets share with the daemon. A socket is named by the kernel's
//! cookie, and a connection by that of the client's end.

use bytemuck::{Pod, Zeroable};

use crate::atomic::Word;

/// The program that judges each `connect` in a proxy's cgroup.
pub const CONNECT_PROGRAM: &str = "unix_connect";
/// The programs that observe, each with its tracepoint.
pub const TRACING_PROGRAMS: [(&str, &str); 3] = [
    ("unix_delivered", "sk_data_ready"),
    ("unix_received", "sock_recv_length"),
    ("unix_sent", "sock_send_length"),
];

/// aya cannot link a call to a function of the kernel. So the program calls a helper that does not
/// exist, and the daemon's loader puts the function in its place.
pub const CAST_CONTEXT: (usize, &str) = (0x7000_0001, "bpf_cast_to_kern_ctx");
pub const SET_PATH: (usize, &str) = (0x7000_0002, "bpf_sock_addr_set_sun_path");

/// The capacities of `UNIX_CONNECTIONS` and `UNIX_ATTEMPTS`, where the stalest entry makes room.
pub const MAX_CONNECTIONS: usize = 1 << 14;
pub const MAX_ATTEMPTS: usize = 1 << 12;
/// The capacities of `UNIX_PATHS` and `UNIX_CLIENTS`, which the daemon prunes.
pub const MAX_PATHS: usize = 1 << 11;
pub const MAX_CLIENTS: usize = 1 << 11;

/// The length of `sun_path`.
pub const PATH_BYTES: usize = 108;
pub const RESPONDER_NAME_BYTES: usize = 32;
pub const PROGRAM_NAME_BYTES: usize = 16;

/// The one entry of the array `UNIX_HOST`.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Host {
    /// The cookie of the network namespace from which the responders can be reached.
    pub namespace: u64,
    /// Offsets in this kernel's structures: of `sock_common.skc_cookie` and `unix_sock.peer`, and of
    /// `uaddr` and `uaddrlen` in `bpf_sock_addr_kern`.
    pub cookie_at: u16,
    pub peer_at: u16,
    pub address_at: u16,
    pub address_length_at: u16,
}

/// The mmapped array `UNIX_SERVICES`, indexed by id.
#[derive(Debug, Default, Zeroable)]
#[repr(C)]
pub struct Service {
    // Set by the daemon.
    /// Nothing is refused after this time, which the responder keeps renewing.
    pub answers_until_ns: Word,
    /// The responder's abstract name, with its leading zero.
    pub responder: [Word; RESPONDER_NAME_BYTES / 8],

    // Kept by the programs.
    /// Connections that were sent to the responder.
    pub redirected: Word,
    /// Requests on connections that were already open, which cannot be refused.
    pub kept_alive: Word,
}

/// The key of `UNIX_PATHS`, whose value is the listener that a `connect` to it last reached. Links
/// and mounts give a socket many paths, so they are learned, for each cgroup.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Path {
    pub cgroup: u64,
    /// Padded with zeros.
    pub bytes: [[u8; 16]; (PATH_BYTES + 1).div_ceil(16)],
}

/// The value of `UNIX_ATTEMPTS`, by thread: a `connect` on its way to a listener.
#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub struct Attempt {
    pub path: Path,
    pub began_ns: u64,
    /// The listener that it was judged for; 0 if none.
    pub listener: u64,
    /// 1 if it comes from another network namespace.
    pub is_elsewhere: u64,
}

/// The key of `UNIX_CLIENTS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct ClientKey {
    pub cgroup: u64,
    pub service: u64,
}

/// The processes of one cgroup that connect to one service. CPUs that race lose a count.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Client {
    /// Those that reached the application, and those of them that had not been judged.
    pub connections: u64,
    pub missed: u64,
    /// Of the latest.
    pub program: [u8; PROGRAM_NAME_BYTES],
    pub pid: u32,
    pub is_elsewhere: u32,
}

/// The value of `UNIX_CONNECTIONS`. It has one request at a time.
#[derive(Debug, Default, Zeroable)]
#[repr(C)]
pub struct Connection {
    pub service: Word,
    /// 1 from an admitted `connect` until its request's first bytes.
    pub is_fresh: Word,
    /// When those came; 0 while no request is unanswered.
    pub asked_ns: Word,
    /// 1 once that request has been reported as abandoned.
    pub has_left: Word,
    /// Its [`Ticket`](crate::admission::slots::Ticket), and the requests in flight when it came.
    pub ticket: Word,
    pub in_flight: Word,
}

/// A [`Connection`] as the daemon writes it.
pub type ConnectionWords = [u64; size_of::<Connection>() / 8];

impl Connection {
    const SERVICE: usize = core::mem::offset_of!(Self, service) / 8;

    pub fn service_in(words: &ConnectionWords) -> u16 {
        words[Self::SERVICE] as u16
    }

    /// One that was open before the programs could see it.
    pub fn adopted(service: u16) -> ConnectionWords {
        let mut words = ConnectionWords::default();
        words[Self::SERVICE] = service.into();
        words
    }
}
