//! The tracing program that notes when a server reads a request. It reads no kernel structure.

use aya_ebpf::helpers::bpf_ktime_get_ns;
use aya_ebpf::helpers::generated::{bpf_get_current_cgroup_id, bpf_get_socket_cookie};
use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use core::ffi::c_void;
use throttle_common::admission::layout::reads::Read;
use throttle_common::admission::slots::Ticket;

use super::maps::{READERS, READS};

/// It runs at every read of a TCP socket on the host.
#[btf_tracepoint(function = "tcp_rcv_space_adjust")]
pub fn socket_read(context: BtfTracePointContext) -> i32 {
    // SAFETY: the tracepoint's one argument is a socket, as the verifier checks.
    note(unsafe { bpf_get_socket_cookie(context.arg::<*const c_void>(0).cast_mut()) });
    0
}

#[inline(always)]
pub fn note(socket: u64) -> Option<()> {
    // SAFETY: the helper takes nothing.
    let now_ns = || unsafe { bpf_ktime_get_ns() };
    let ticket = Ticket(READS.get(Read::index(socket))?.note(socket, now_ns)?);
    // SAFETY: the helper takes nothing.
    let (reader, cgroup) = (READERS.get(ticket.pool())?, unsafe {
        bpf_get_current_cgroup_id()
    });
    // A store on every read would pass the line from CPU to CPU.
    if reader.load() != cgroup {
        reader.store(cgroup);
    }
    Some(())
}
