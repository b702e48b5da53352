//! The programs for Unix sockets: one on the proxy's cgroup, which judges each `connect`, and three
//! tracepoints, which only observe the listeners of services and the connections to them.

#![expect(
    clippy::needless_borrows_for_generic_args,
    reason = "a key that is passed by value is copied onto the stack"
)]

use aya_ebpf::bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC, BPF_NOEXIST, bpf_sock_addr};
use aya_ebpf::btf_maps::{Array, HashMap, LruHashMap};
use aya_ebpf::helpers::bpf_probe_read_kernel;
use aya_ebpf::helpers::generated::{
    bpf_get_current_cgroup_id, bpf_get_current_comm, bpf_get_current_pid_tgid,
    bpf_get_netns_cookie, bpf_get_prandom_u32, bpf_get_socket_cookie, bpf_ktime_get_ns,
    bpf_probe_read_kernel_str, bpf_skc_to_unix_sock,
};
use aya_ebpf::macros::{btf_map, btf_tracepoint, cgroup_sock_addr};
use aya_ebpf::programs::{BtfTracePointContext, SockAddrContext};
use core::ffi::c_void;
use core::mem::{transmute, zeroed};
use throttle_common::admission::layout::records::outcome;
use throttle_common::admission::layout::rules::MAX_SERVICES;
use throttle_common::admission::unix::Event;
use throttle_common::admission::unix::layout::{
    Attempt, CAST_CONTEXT, Client, ClientKey, Connection, Host, MAX_ATTEMPTS, MAX_CLIENTS,
    MAX_CONNECTIONS, MAX_PATHS, PATH_BYTES, PROGRAM_NAME_BYTES, Path, RESPONDER_NAME_BYTES,
    SET_PATH, Service,
};
use throttle_common::hash::SPREAD;

use super::{Run, reads};

const SHARED: usize = BPF_F_MMAPABLE as usize;
const SPARSE: usize = BPF_F_NO_PREALLOC as usize;

const ALLOW: i32 = 1;
const SOCK_STREAM: u32 = 1;
const EPIPE: i32 = 32;
const ECONNRESET: i32 = 104;
/// Where `sun_path` begins.
const FAMILY_BYTES: u32 = 2;
/// An older attempt was that of another `connect`.
const ATTEMPT_NS: u64 = 100_000_000;

#[btf_map]
static UNIX_HOST: Array<Host, 1> = Array::new();
#[btf_map]
static UNIX_SERVICES: Array<Service, MAX_SERVICES, SHARED> = Array::new();
/// From a listener to the id of its service. A server that restarts has two for a moment.
#[btf_map]
static UNIX_LISTENERS: HashMap<u64, u64, { 2 * MAX_SERVICES }> = HashMap::new();
#[btf_map]
static UNIX_PATHS: HashMap<Path, u64, MAX_PATHS, SPARSE> = HashMap::new();
#[btf_map]
static UNIX_CLIENTS: HashMap<ClientKey, Client, MAX_CLIENTS, SPARSE> = HashMap::new();
#[btf_map]
static UNIX_ATTEMPTS: LruHashMap<u64, Attempt, MAX_ATTEMPTS> = LruHashMap::new();
#[btf_map]
static UNIX_CONNECTIONS: LruHashMap<u64, Connection, MAX_CONNECTIONS> = LruHashMap::new();

/// aya knows no `connect_unix`, and never loads this: the daemon's own loader does, as that.
#[cgroup_sock_addr(connect4)]
pub fn unix_connect(context: SockAddrContext) -> i32 {
    connect(context.sock_addr);
    ALLOW
}

/// It runs whenever bytes reach a socket of the host, or a connection reaches a listener.
#[btf_tracepoint(function = "sk_data_ready")]
pub fn unix_delivered(context: BtfTracePointContext) -> i32 {
    Socket::of(&context).and_then(delivered);
    0
}

#[btf_tracepoint(function = "sock_recv_length")]
pub fn unix_received(context: BtfTracePointContext) -> i32 {
    Socket::of(&context).and_then(|socket| received(socket, context.arg(1)));
    0
}

#[btf_tracepoint(function = "sock_send_length")]
pub fn unix_sent(context: BtfTracePointContext) -> i32 {
    if context.arg::<i32>(1) == -EPIPE {
        Socket::of(&context).and_then(answered_nobody);
    }
    0
}

#[inline(always)]
fn connect(context: *mut bpf_sock_addr) -> Option<()> {
    // SAFETY: the context is the program's own, and the loader links the call.
    let (inner, namespace) = unsafe {
        if (*context).type_ != SOCK_STREAM {
            return None;
        }
        let cast: extern "C" fn(*mut bpf_sock_addr) -> *const u8 = transmute(CAST_CONTEXT.0);
        (cast(context), bpf_get_netns_cookie(context.cast()))
    };
    let mut listener = 0;
    note_attempt(inner, namespace, &mut listener)?;
    let service = service_of(listener)?;
    let unix = UNIX_SERVICES.get(service as u32)?;
    // SAFETY: the helper takes the context.
    let socket = unsafe { bpf_get_socket_cookie(context.cast()) };
    if admits(socket, service, unix)? {
        return Some(());
    }
    unix.redirected.add(1);
    // SAFETY: the loader links the call, and the name has that many bytes.
    unsafe {
        let set: extern "C" fn(*const u8, *const c_void, u32) -> i32 = transmute(SET_PATH.0);
        set(
            inner,
            (&raw const unix.responder).cast(),
            RESPONDER_NAME_BYTES as u32,
        );
    }
    Some(())
}

#[inline(never)]
fn admits(socket: u64, service: u64, unix: &Service) -> Option<bool> {
    let connection = Connection::default();
    connection.service.store(service);
    let is_admitted =
        Event::new(&maps(), socket, &connection, now_ns())?.connect(unix, random())?;
    if is_admitted {
        // Without an entry, its slot ends with its lease.
        let _ = UNIX_CONNECTIONS.insert(socket, &connection, 0);
    }
    Some(is_admitted)
}

/// Sets the listener that its path is known to lead to. A call of its own keeps the path off the
/// stack of what follows.
#[inline(never)]
fn note_attempt(context: *const u8, namespace: u64, listener: &mut u64) -> Option<()> {
    // SAFETY: an attempt is made of integers.
    let (host, mut attempt) = (UNIX_HOST.get(0)?, unsafe { zeroed::<Attempt>() });
    read_path(context, host, &mut attempt.path)?;
    attempt.began_ns = now_ns();
    attempt.is_elsewhere = (namespace != host.namespace).into();
    // SAFETY: the helper takes nothing, and the entry is copied at once.
    let (thread, known) = unsafe {
        (
            bpf_get_current_pid_tgid(),
            UNIX_PATHS.get(&attempt.path).copied(),
        )
    };
    attempt.listener = known.filter(|_| attempt.is_elsewhere == 0).unwrap_or(0);
    *listener = attempt.listener;
    // Without it, the listener counts the connection as missed.
    let _ = UNIX_ATTEMPTS.insert(thread, &attempt, 0);
    Some(())
}

/// None for an abstract name. A path need not end with a zero, and anything may follow one.
#[inline(always)]
fn read_path(context: *const u8, host: &Host, path: &mut Path) -> Option<()> {
    let address: *const u8 = field(context, host.address_at)?;
    let length = field::<u32>(context, host.address_length_at)?.wrapping_sub(FAMILY_BYTES);
    let with_zero = core::hint::black_box(u64::from(length)).min(PATH_BYTES as u64) + 1;
    // SAFETY: the buffer is longer than that, and the helper survives any source.
    let copied = unsafe {
        path.cgroup = bpf_get_current_cgroup_id();
        let text = address.wrapping_add(FAMILY_BYTES as usize);
        bpf_probe_read_kernel_str((&raw mut path.bytes).cast(), with_zero as u32, text.cast())
    };
    (copied > 1).then_some(())
}

#[inline(always)]
fn delivered(socket: Socket) -> Option<()> {
    let maps = maps();
    if let Some(own) = socket.cookie() {
        if let Some(connection) = connection(own) {
            Event::new(&maps, own, connection, now_ns())?.end(outcome::ANSWERED);
            return Some(());
        }
        if let Some(service) = service_of(own) {
            return note_client(own, service);
        }
    }
    let client = socket.peer()?.cookie()?;
    let connection = connection(client)?;
    let unix = UNIX_SERVICES.get(connection.service.load() as u32)?;
    Event::new(&maps, client, connection, now_ns())?.ask(unix, random());
    Some(())
}

#[inline(always)]
fn received(socket: Socket, result: i32) -> Option<()> {
    let (maps, is_closed) = (maps(), result == 0 || result == -ECONNRESET);
    if is_closed
        && let Some(own) = socket.cookie()
        && let Some(connection) = connection(own)
    {
        Event::new(&maps, own, connection, now_ns())?.end(outcome::FAILED);
        return UNIX_CONNECTIONS.remove(own).ok();
    }
    let client = socket.peer()?.cookie()?;
    if result > 0 {
        reads::note(client)?;
    } else if is_closed {
        Event::new(&maps, client, connection(client)?, now_ns())?.abandon();
    }
    Some(())
}

#[inline(always)]
fn answered_nobody(socket: Socket) -> Option<()> {
    let (maps, client) = (maps(), socket.peer()?.cookie()?);
    let event = Event::new(&maps, client, connection(client)?, now_ns())?;
    event.abandon();
    event.end(outcome::ANSWERED);
    UNIX_CONNECTIONS.remove(client).ok()
}

/// A listener is told of a connection by the thread that makes it.
#[inline(never)]
fn note_client(listener: u64, service: u64) -> Option<()> {
    // SAFETY: the helpers take nothing.
    let (thread, cgroup) = unsafe { (bpf_get_current_pid_tgid(), bpf_get_current_cgroup_id()) };
    let key = ClientKey { cgroup, service };
    let client = UNIX_CLIENTS.get_ptr_mut(&key).or_else(|| {
        // If another CPU was first, its entry serves.
        let _ = UNIX_CLIENTS.insert(&key, Client::default(), BPF_NOEXIST.into());
        UNIX_CLIENTS.get_ptr_mut(&key)
    })?;
    // SAFETY: each entry's memory stays an entry until the run ends, and only this thread writes its attempt.
    let (client, attempt) = unsafe {
        bpf_get_current_comm(
            (&raw mut (*client).program).cast(),
            PROGRAM_NAME_BYTES as u32,
        );
        (&mut *client, UNIX_ATTEMPTS.get(thread))
    };
    client.pid = (thread >> u32::BITS) as u32;
    client.connections += 1;
    let attempt = attempt.filter(|it| now_ns().wrapping_sub(it.began_ns) < ATTEMPT_NS);
    if attempt.is_none_or(|it| it.listener != listener) {
        client.missed += 1;
        client.is_elsewhere = attempt?.is_elsewhere as u32;
        let _ = UNIX_PATHS.insert(&attempt?.path, listener, 0);
    }
    UNIX_ATTEMPTS.remove(thread).ok()
}

/// A `struct unix_sock` of the kernel.
#[derive(Clone, Copy)]
struct Socket(*const u8, &'static Host);

impl Socket {
    /// None at once for a socket of any other family.
    #[inline(always)]
    fn of(context: &BtfTracePointContext) -> Option<Self> {
        // SAFETY: each tracepoint's first argument is a socket, as the verifier checks.
        let unix = unsafe { bpf_skc_to_unix_sock(context.arg::<*const c_void>(0).cast_mut()) };
        if unix.is_null() {
            return None;
        }
        Some(Self(unix.cast(), UNIX_HOST.get(0)?))
    }

    /// None if nobody has asked for it, so that it is none of ours.
    #[inline(always)]
    fn cookie(self) -> Option<u64> {
        field(self.0, self.1.cookie_at).filter(|it| *it != 0)
    }

    #[inline(always)]
    fn peer(self) -> Option<Self> {
        let peer: *const u8 = field(self.0, self.1.peer_at)?;
        (!peer.is_null()).then_some(Self(peer, self.1))
    }
}

#[inline(always)]
fn field<T>(structure: *const u8, offset: u16) -> Option<T> {
    // SAFETY: the helper survives any address, and every `T` here is an integer or an address.
    unsafe { bpf_probe_read_kernel(structure.wrapping_add(offset.into()).cast()) }.ok()
}

#[inline(always)]
fn connection(socket: u64) -> Option<&'static Connection> {
    // SAFETY: its memory stays an entry until the run ends, and it is made of `Word`s.
    unsafe { UNIX_CONNECTIONS.get(socket) }
}

#[inline(always)]
fn service_of(listener: u64) -> Option<u64> {
    // SAFETY: it is copied at once.
    unsafe { UNIX_LISTENERS.get(listener) }.copied()
}

/// There is no packet.
#[inline(always)]
fn maps() -> Run {
    Run(core::ptr::null_mut())
}

#[inline(always)]
fn now_ns() -> u64 {
    // SAFETY: the helper takes nothing.
    unsafe { bpf_ktime_get_ns() }
}

#[inline(always)]
fn random() -> u64 {
    // SAFETY: the helper takes nothing.
    u64::from(unsafe { bpf_get_prandom_u32() }).wrapping_mul(SPREAD)
}
