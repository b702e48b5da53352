//! Finds requests and replies in TLS from the types and lengths of records, without keys.

mod flight;
mod hello;
mod http2;

use bytemuck::Zeroable;

use self::flight::Flight;
use self::hello::Hello;
use self::http2::Carries;
use super::word::Word;
use super::{
    Conversation, Declared, Event, Progress, Protocol, Reader, RefusalKind, Scan, Side, Source,
    State,
};
use crate::admission::layout::records::Service;

const HEADER_BYTES: u8 = 5;
const CHANGE_CIPHER_SPEC: u8 = 20;
const HANDSHAKE: u8 = 22;
const APPLICATION_DATA: u8 = 23;
/// RFC 5246, section 6.2.3.
const MAX_RECORD_BYTES: u16 = (1 << 14) + 2048;

/// What TLS 1.3 adds to a record's content, and what Java adds to that.
const OVERHEAD_BYTES: u8 = 17;
const PADDING_BYTES: u8 = 16;
/// It disguises alerts as application data; their length betrays them.
const ALERT_BYTES: u16 = 2;
/// OpenSSL pads a ticket to whole blocks, and a random number in it has no fixed length.
const TICKET_BLOCK_BYTES: u16 = 16;
/// Before it is encrypted.
const FINISHED_TLS_12_BYTES: u16 = 16;
/// With any cipher. The second hello of TLS 1.3, which may come in the same place, is longer.
const MAX_FINISHED_TLS_12_BYTES: u16 = 96;

/// One direction's progress through the handshake.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(C)]
pub(super) struct Session {
    /// When its latest call or answer of HTTP/2 was counted. It wraps.
    counted_us: u32,
    /// A server's: of its first record after a TLS 1.3 handshake.
    ticket_length: u16,
    /// A server's: a record that may have been a ticket came after the client's first request.
    may_have_answered: bool,
    /// A client's.
    flight: Flight,
    /// Records of requests or of replies, up to the most that it holds.
    messages: u16,
    has_spoken: bool,
    /// It sent part of its handshake as application data: this is TLS 1.3.
    has_disguised: bool,
    is_established: bool,
    has_changed_cipher: bool,
    /// A client's: it has ended a handshake of TLS 1.2.
    has_finished: bool,
    hello: Hello,
    /// A client's: what each of its records adds to the content; 0 if that is not known.
    overhead: u8,
    /// A client's.
    carries: Carries,
    /// It seems to have sent HTTP/2's settings, and a server to have acknowledged the client's.
    has_greeted: bool,
    has_acknowledged: bool,
}

impl Progress for Session {
    #[inline(always)]
    fn join_late(&mut self) {
        self.is_established = true;
    }
}

pub(super) struct Tls;

impl Protocol for Tls {
    type Progress = Session;

    #[inline(always)]
    fn opens(start: Word, _declared: Declared) -> bool {
        start.byte(0) == HANDSHAKE
    }

    #[inline(always)]
    fn resumes(scan: &Scan) -> bool {
        scan.next_word().byte(0) == APPLICATION_DATA
    }

    #[inline(always)]
    fn prepare(scan: &mut Scan) {
        if scan.reader.state == State::Lost {
            scan.reader.guess_boundary();
        }
        scan.found.was_inside_message = scan.reader.is_inside_message();
        scan.found.was_past_tickets = scan.reader.own.tls.is_established;
    }

    #[inline(always)]
    fn read_word(scan: &mut Scan, _source: &impl Source) -> u32 {
        match scan.reader.state {
            State::Head => scan.skip_in_hello(),
            _ => 0,
        }
    }

    #[inline(always)]
    fn read(scan: &mut Scan, source: &impl Source, byte: u8) {
        match scan.reader.state {
            State::Head => scan.read_hello(byte),
            _ => scan.read_record_header(source, byte),
        }
    }

    #[inline(always)]
    fn finish(scan: &mut Scan, source: &impl Source) {
        let Some(service) = source.service() else {
            return;
        };
        // It may be a database, whose sessions are only watched.
        let is_unknown = scan.is_from_client()
            && is_unnamed(scan.declared, &scan.reader)
            && source.rules().is_probably_web == 0;
        if is_unknown && scan.found.begun != 0 {
            scan.give_up_as_unknown(service);
        } else if scan.is_from_client() {
            finish_requests(scan);
        } else {
            finish_replies(scan, service);
        }
        scan.count_calls(service, source.now_ns());
    }

    #[inline(always)]
    fn refusal_kind(conversation: &Conversation, scan: &Scan) -> RefusalKind {
        if scan.events.is_unrefusable {
            RefusalKind::Unrefusable
        } else if is_unnamed(conversation.declared, &conversation.client) {
            RefusalKind::Defer
        } else {
            RefusalKind::Close
        }
    }
}

/// Whether neither the config nor the client has said what the connection carries.
#[inline(always)]
fn is_unnamed(declared: Declared, client: &Reader) -> bool {
    let hello = &client.own.tls.hello;
    declared == Declared::Auto && !hello.names_http1 && !hello.names_http2
}

/// A request is whatever the client sends before the server replies.
#[inline(always)]
fn finish_requests(scan: &mut Scan) {
    let (client, server, events) = (&mut scan.reader, &scan.peer, &mut scan.events);
    let has_records = scan.found.begun != 0;
    let was_reply = may_have_first_reply(client, server);
    events.emit_if(has_records && was_reply, Event::EndInHindsight);
    if has_records && (was_reply || client.count == server.count) {
        client.count = client.count.wrapping_add(1);
        events.begin_turn(client.count == 1);
    }
    // To hold up or close it could cut other calls, unless this is its first.
    let is_new = client.count == 1 && server.own.tls.messages == 0 && !client.is_late;
    events.is_unrefusable = client.own.tls.carries != Carries::Turns && !is_new;
    if has_records || scan.found.was_inside_message {
        // A further call does not shorten the wait of the one that began the turn.
        let is_other_call = client.own.tls.carries == Carries::Http2
            && !(scan.found.was_inside_message || scan.found.has_bulk);
        events.emit(if is_other_call {
            Event::More
        } else {
            Event::Again
        });
        events.emit_if(!client.is_inside_message(), Event::Complete);
    }
}

/// Whether all that has come since the first request may have been a ticket, or its reply.
#[inline(always)]
fn may_have_first_reply(client: &Reader, server: &Reader) -> bool {
    client.count == 1 && server.count == 0 && server.own.tls.may_have_answered
}

#[inline(always)]
fn finish_replies(scan: &mut Scan, service: &Service) {
    let (server, client, found) = (&mut scan.reader, &scan.peer, &scan.found);
    let is_due = server.count != client.count;
    // What came before any request, or before a reply of another length, was a ticket.
    let saw_ticket = match found.begun {
        0 => found.doubtful_length != 0 && !is_due,
        _ => {
            is_due
                && !found.was_past_tickets
                && server.own.tls.ticket_length != 0
                && !server.own.tls.has_greeted
        }
    };
    if saw_ticket {
        (service.ticket_length).store(server.own.tls.ticket_length.into());
    }
    let may_be_reply = found.doubtful_length != 0
        && u64::from(found.doubtful_length) != service.ticket_length.load();
    if is_due && found.begun != 0 {
        server.count = client.count;
        scan.events.end_turn();
    } else if is_due && may_be_reply && !client.is_inside_message() {
        let is_first = !core::mem::replace(&mut server.own.tls.may_have_answered, true);
        scan.events.emit_if(is_first, Event::MaybeEnd);
    }
}

impl Scan {
    #[inline(always)]
    fn read_record_header(&mut self, source: &impl Source, byte: u8) {
        let reader = &mut self.reader;
        let fits = match reader.position {
            0 => (CHANGE_CIPHER_SPEC..=APPLICATION_DATA).contains(&byte),
            1 => byte == 3,
            2 => byte <= 3,
            3 => byte <= (MAX_RECORD_BYTES >> 8) as u8,
            _ => true,
        };
        if !fits {
            return reader.lose();
        }
        reader.remember(byte);
        reader.position += 1;
        if reader.position < HEADER_BYTES {
            return;
        }
        let (kind, length) = ((reader.recent >> 32) as u8, reader.recent as u16);
        let is_first = !core::mem::replace(&mut reader.own.tls.has_spoken, true);
        if kind == APPLICATION_DATA
            && let Some(service) = source.service()
        {
            self.read_data_header(service, length);
        } else if kind == HANDSHAKE && !is_first && self.is_from_client() {
            // Under TLS 1.2 the last of them is the first that is encrypted.
            let client = &mut self.reader.own.tls;
            client.overhead = length.wrapping_sub(FINISHED_TLS_12_BYTES) as u8;
            client.has_finished = client.has_changed_cipher && length <= MAX_FINISHED_TLS_12_BYTES;
        }
        self.reader.own.tls.has_changed_cipher |= kind == CHANGE_CIPHER_SPEC;
        self.reader.remaining = length.into();
        if is_first && kind == HANDSHAKE && length != 0 && !self.reader.is_late {
            self.begin_hello();
        } else {
            self.reader.expect_body();
        }
    }

    #[inline(always)]
    fn read_data_header(&mut self, service: &Service, length: u16) {
        let session = &self.reader.own.tls;
        let overhead = if session.has_disguised {
            session.overhead.max(OVERHEAD_BYTES)
        } else {
            OVERHEAD_BYTES
        };
        let alert_length = ALERT_BYTES + u16::from(overhead);
        if length == alert_length || length == alert_length + session.possible_padding() {
            // A client that takes its leave has had its reply. What the server says to that is none.
            if self.is_from_client() && may_have_first_reply(&self.reader, &self.peer) {
                self.events.emit(Event::EndInHindsight);
                self.reader.count = self.peer.count;
            }
            return;
        }
        self.reader.is_counted = match self.side {
            Side::Client => self.is_past_handshake(length) && self.may_be_call(service, length),
            Side::Server => {
                !self.is_in_handshake()
                    && !self.is_greeting(service, length)
                    && self.is_reply(length)
            }
        };
        if !self.reader.is_counted {
            return;
        }
        let session = &mut self.reader.own.tls;
        if self.side == Side::Server && session.messages == 0 {
            http2::note_first_reply(service, &self.peer.own.tls, session);
        }
        session.messages = session.messages.saturating_add(1);
        self.found.begun += 1;
        self.found.record_bytes += u32::from(length);
    }

    /// Of a server's. A client whose last handshake record has an unusual length is done all the same.
    #[inline(always)]
    fn is_in_handshake(&mut self) -> bool {
        let (server, client) = (&mut self.reader.own.tls, &self.peer.own.tls);
        // Under TLS 1.2 a server may speak first. The client's `Finished` has then been seen.
        let has_finished = client.is_established || client.has_disguised || client.has_finished;
        let is_early = !server.is_established && !has_finished;
        server.has_disguised |= is_early;
        is_early
    }

    #[inline(always)]
    fn is_reply(&mut self, length: u16) -> bool {
        let server = &mut self.reader.own.tls;
        if server.is_established {
            return true;
        }
        // Tickets come on both sides of the first request, and have one length, give or take a block.
        let first_length = match server.ticket_length {
            0 => length,
            known => known,
        };
        let may_be_ticket = server.has_disguised
            && self.peer.count <= 1
            && matches!(length.abs_diff(first_length), 0 | TICKET_BLOCK_BYTES);
        if may_be_ticket {
            server.ticket_length = first_length;
            self.found.doubtful_length = length;
        }
        server.is_established = !may_be_ticket;
        server.is_established
    }
}
