//! Logs one client's way through the stages, for `throttle run --trace`.

use aya_log_ebpf::info;
use throttle_common::admission::hook::{Action, Trace};
use throttle_common::admission::protocol::Event;

/// Each line is a function, so that the verifier's states meet again after it.
macro_rules! log_if {
    ($trace:ident if $condition:expr, $text:literal $(, $field:ident)*) => {{
        #[inline(never)]
        fn log(trace: &Trace) {
            info!(&(), $text, trace.client_port $(, trace.$field)*);
        }
        if $condition {
            log($trace);
        }
    }};
}

/// Exported, so that the verifier walks it once.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn admission_trace(trace: *const Trace) -> u32 {
    // SAFETY: the verifier checks each caller's pointer.
    let Some(it) = (unsafe { trace.as_ref() }) else {
        return 0;
    };
    let has = |event: Event| it.events & event as u32 != 0;
    let is_new = it.new_bytes != 0;
    log_if!(it if is_new && it.is_from_client, "port {}: follow: {} new bytes from the client", new_bytes);
    log_if!(it if is_new && !it.is_from_client, "port {}: follow: {} new bytes from the server", new_bytes);
    log_if!(it if has(Event::Peer), "port {}: read: a PROXY header");
    log_if!(it if has(Event::Begin), "port {}: read: a request begins");
    log_if!(it if has(Event::FirstByte), "port {}: read: a response begins");
    log_if!(it if has(Event::End), "port {}: read: the response ends");
    log_if!(it if it.is_judged, "port {}: judge: tenant {}, class {}, rank {}", tenant, class, rank);
    log_if!(it if it.is_judged && it.action == Action::Admit, "port {}: act: admitted, {} in flight", in_flight);
    log_if!(it if it.action == Action::Defer, "port {}: act: deferred");
    log_if!(it if it.action == Action::Park, "port {}: act: parked");
    log_if!(it if it.action == Action::Reply, "port {}: act: refused with a reply");
    log_if!(it if it.action == Action::Reset, "port {}: act: refused with a reset");
    log_if!(it if it.action == Action::Divert, "port {}: act: refused one call");
    1
}
