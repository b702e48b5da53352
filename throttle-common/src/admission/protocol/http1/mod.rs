//! HTTP/1.x: where requests and responses begin and end, and whose each request is.

mod accept;
mod fields;
mod framing;
pub mod glance;
mod head;
mod path;
mod shape;
mod start_line;

use bytemuck::Zeroable;

pub use self::accept::Accept;
use self::fields::Field;
pub use self::head::Head;
pub use self::path::{Path, RouteQuery};
pub use self::shape::Shape;
use self::start_line::CONNECT;
pub use self::start_line::{GET, HEAD};
use super::{
    Conversation, Declared, Event, Progress, Protocol, Reader, RefusalKind, Scan, Source, Speaks,
    State,
};

/// A request whose sender is not known by then is judged as anonymous. Most servers take no more.
pub const MAX_PENDING_BYTES: u32 = 16 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(C)]
pub(super) struct Messages {
    /// Bit `n % 32` is set if request `n` was a `HEAD`, whose response has no body.
    bodiless: u32,
    field: Field,
    may_be_tenant_header: bool,
    has_length: bool,
    is_chunked: bool,
    is_rooted: bool,
    has_pipelined: bool,
    /// By its latest `Upgrade`.
    asks_for_http2: bool,
    /// The present response is to a request that was not read from its start.
    is_unsure: bool,
}

impl Progress for Messages {
    #[inline(always)]
    fn end_message(&mut self) {
        (self.has_length, self.is_chunked, self.is_rooted) = (false, false, false);
    }
}

/// It has no opening of its own: whatever is no other protocol's is tried as a request line.
pub(super) struct Http1;

impl Protocol for Http1 {
    type Progress = Messages;

    #[inline(always)]
    fn resumes(scan: &Scan) -> bool {
        scan.next_word().byte(0) == b'H'
    }

    #[inline(always)]
    fn prepare(scan: &mut Scan) {
        if scan.is_from_client() {
            prepare_requests(scan);
        } else {
            prepare_responses(scan);
        }
        scan.found.was_inside_message = scan.reader.is_inside_message();
    }

    #[inline(always)]
    fn read_word(scan: &mut Scan, source: &impl Source) -> u32 {
        scan.read_http_word(source)
    }

    #[inline(always)]
    fn read(scan: &mut Scan, source: &impl Source, byte: u8) {
        scan.read_http(source, byte);
    }

    #[inline(always)]
    fn finish(scan: &mut Scan, source: &impl Source) {
        if scan.is_from_client() {
            finish_requests(scan, source);
        } else {
            finish_responses(scan, source);
        }
    }

    /// A reply is safe if every earlier response has provably been sent whole, and the segment holds
    /// nothing of an earlier request.
    #[inline(always)]
    fn refusal_kind(
        Conversation { client, server, .. }: &Conversation,
        _scan: &Scan,
    ) -> RefusalKind {
        let is_inside = client.is_inside_message() && client.state != State::Lost;
        if server.state == State::Lost || server.lasts_until_close() || client.gaps != server.gaps {
            RefusalKind::NoReply
        } else if is_inside && !client.is_before_body() {
            RefusalKind::ReplyLaterOrAdmit
        } else if unanswered(client, server) == u32::from(is_inside) && server.state == State::Idle
        {
            RefusalKind::Reply
        } else {
            RefusalKind::ReplyLater
        }
    }
}

/// Requests whose response has not begun.
#[inline(always)]
fn unanswered(client: &Reader, server: &Reader) -> u32 {
    (client.count.wrapping_sub(server.count) as i32).max(0) as u32
}

#[inline(always)]
fn prepare_requests(scan: &mut Scan) {
    let (client, server) = (&mut scan.reader, &scan.peer);
    let may_be_next = unanswered(client, server) == 0 || server.state == State::Lost;
    if client.state == State::Lost && may_be_next {
        client.guess_boundary();
        scan.head.is_pending = false;
    }
    client.turn = server.turn.wrapping_add(1);
    scan.found.was_inside_head = client.is_inside_message() && client.is_before_body();
    scan.path.forget();
}

#[inline(always)]
fn finish_requests(scan: &mut Scan, source: &impl Source) {
    scan.count_unfinished_request_line();
    let lines = scan.found.begun;
    if lines != 0 {
        if lines > 1 || (scan.found.was_inside_head && scan.events.heads != 0) {
            // One class stands for all in a batch.
            scan.path.forget();
        }
        scan.found.wants_class = true;
        if scan.reader.count == lines
            && let Some(service) = source.service()
        {
            service.spoken.of(Declared::Http).add(1);
        }
    }
    let begun = lines + u32::from(scan.head.is_pending);
    let begun = begun - u32::from(may_wait_for_sender(scan, source, begun));

    let (client, server, events) = (&mut scan.reader, &scan.peer, &mut scan.events);
    let is_pipelined = unanswered(client, server) > 1;
    events.is_behind_response =
        !matches!(server.state, State::Idle | State::Lost) && !server.own.http1.is_unsure;
    client.own.http1.has_pipelined |= lines != 0 && (is_pipelined || events.is_behind_response);
    (events.begun, events.is_bodiless, events.has_head) = (begun, client.code == HEAD, true);
    events.emit_if(begun != 0, Event::Begin);
    events.emit_if(events.heads != 0, Event::Head);
    events.emit(Event::More);
    events.emit_if(!client.is_inside_message() || is_pipelined, Event::Complete);
}

/// Whether the last of the `unjudged` requests is to be judged with a later segment.
#[inline(always)]
fn may_wait_for_sender(scan: &mut Scan, source: &impl Source, unjudged: u32) -> bool {
    let (client, head) = (&scan.reader, &mut scan.head);
    let earlier = if scan.found.begun == 0 { head.bytes } else { 0 };
    let bytes = u32::from(earlier) + scan.end.wrapping_sub(scan.start);
    let lacks_tenant = source.rules().tenant_header[0] != 0 && head.tenant == 0;
    let has_others_tenant = scan.events.heads != 0 && source.rules().tenant_header[0] != 0;
    head.is_pending = unjudged != 0
        && client.is_inside_message()
        && client.is_before_body()
        && (lacks_tenant || has_others_tenant || scan.believes_forwarded)
        && bytes < MAX_PENDING_BYTES;
    head.bytes = bytes as u16;
    head.is_pending
}

#[inline(always)]
fn prepare_responses(scan: &mut Scan) {
    let (server, client) = (&mut scan.reader, &scan.peer);
    let is_due = unanswered(client, server) != 0;
    let has_gap = client.gaps != server.gaps;
    let is_new_turn = core::mem::replace(&mut server.turn, client.turn) != client.turn;
    // An unsure response may have been a `HEAD`'s, and have ended with its head.
    let is_adrift = server.state == State::Lost
        || (server.own.http1.is_unsure && is_new_turn && !client.own.http1.has_pipelined);
    if is_adrift && (is_due || (has_gap && is_new_turn)) {
        // If a response starts here, it is taken for the latest request's.
        server.guess_boundary();
        server.count = client.count.wrapping_sub(is_due.into());
        server.is_late = true;
    }
}

#[inline(always)]
fn finish_responses(scan: &mut Scan, source: &impl Source) {
    let (server, client, found) = (&mut scan.reader, &scan.peer, &scan.found);
    if found.begun == 0 && server.count == 0 && server.state == State::Lost && !server.is_late {
        if let Some(service) = source.service() {
            scan.give_up_as_unknown(service);
        }
        return;
    }
    let ahead = client.count.wrapping_sub(server.count);
    if found.begun != 0 {
        server.own.http1.is_unsure = (ahead as i32) < 0 || client.gaps != server.gaps;
    }
    if (ahead as i32) < 0 {
        server.count = client.count;
    } else if ahead >= Reader::MAX_PIPELINED {
        // Which of them were `HEAD`s is no longer remembered.
        server.lose();
    }
    if server.state == State::Lost {
        server.is_counted = false;
    }

    let events = &mut scan.events;
    let is_tunnel =
        found.status == 101 || (found.begun != 0 && client.code == CONNECT && found.status < 300);
    let is_followed = unanswered(client, server) != 0 && !is_tunnel;
    let is_responding = found.begun != 0 || found.was_inside_message;
    let has_ended = is_responding && (!server.is_inside_message() || is_tunnel);
    events.responses = found.begun;
    events.has_failed = found.has_failed();
    events.emit_if(found.begun != 0, Event::FirstByte);
    events.emit_if(found.begun != 0 && is_followed, Event::Next);
    events.emit_if(is_responding, Event::Body);
    events.emit_if(has_ended, Event::End);
    // With no request in sight, what was guessed to be a response may be text inside one.
    let may_be_body = server.is_late && client.state == State::Lost;
    let is_whole = has_ended && server.state == State::Idle && !may_be_body;
    // A client that waits for each response has now had all that a gap could have hidden.
    if is_whole && !is_followed && !client.own.http1.has_pipelined {
        (server.gaps, server.own.http1.is_unsure) = (client.gaps, false);
    }
    if is_tunnel {
        scan.switch_to(Speaks::Opaque);
    }
}
