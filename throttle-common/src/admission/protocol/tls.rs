//! Finds requests and replies in TLS from the types and lengths of records, without keys.

use bytemuck::Zeroable;

use super::client_hello::Hello;
use super::word::Word;
use super::{
    Conversation, Declared, Event, Manner, Progress, Protocol, Reader, Scan, Side, Source, State,
};
use crate::admission::layout::records::Service;

const HEADER_BYTES: u8 = 5;
const CHANGE_CIPHER_SPEC: u8 = 20;
const HANDSHAKE: u8 = 22;
const APPLICATION_DATA: u8 = 23;
/// RFC 5246, section 6.2.3.
const MAX_RECORD_BYTES: u16 = (1 << 14) + 2048;

/// TLS 1.3 disguises alerts and its handshake as application data; their lengths betray them.
const ALERT_BYTES: u16 = 19;
const FINISHED_SHA256_BYTES: u16 = 53;
const FINISHED_SHA384_BYTES: u16 = 69;

/// HTTP/2's first exchange ends with a bare nine-byte frame that acknowledges the settings. These
/// are its lengths under TLS 1.2 with `ChaCha20`, TLS 1.3, and TLS 1.2 with AES-GCM.
const SETTINGS_ACK_BYTES: [u16; 3] = [25, 26, 33];
const SETTINGS_ACK_WITHIN_RECORDS: u8 = 6;

/// One direction's progress through the handshake.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(C)]
pub(super) struct Session {
    /// A server's: of its first record after a TLS 1.3 handshake.
    ticket_length: u16,
    /// A server's: a record that may have been a ticket came after the client's first request.
    may_have_answered: bool,
    /// Records of application data, up to 255.
    records: u8,
    has_spoken: bool,
    /// It sent part of its handshake as application data: this is TLS 1.3.
    has_disguised: bool,
    is_established: bool,
    /// A client's, and read only for `auto`.
    pub hello: Hello,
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
    fn read(scan: &mut Scan, _source: &impl Source, byte: u8) {
        match scan.reader.state {
            State::Head => scan.read_hello(byte),
            _ => scan.read_record_header(byte),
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
        } else if scan.found.is_multiplexed {
            service.multiplexed_tls.add(1);
            scan.give_up(service);
        } else if scan.is_from_client() {
            finish_requests(scan);
        } else {
            finish_replies(scan, service);
        }
    }

    #[inline(always)]
    fn manner(conversation: &Conversation, _scan: &Scan) -> Manner {
        if is_unnamed(conversation.declared, &conversation.client) {
            Manner::Defer
        } else {
            Manner::Close
        }
    }
}

/// Whether neither the config nor the client has said what the connection carries.
#[inline(always)]
fn is_unnamed(declared: Declared, client: &Reader) -> bool {
    declared == Declared::Auto && client.own.tls.hello != Hello::OffersHttp
}

/// A request is whatever the client sends before the server replies.
#[inline(always)]
fn finish_requests(scan: &mut Scan) {
    let (client, server, events) = (&mut scan.reader, &scan.peer, &mut scan.events);
    let has_records = scan.found.begun != 0;
    let was_reply = client.count == 1 && server.count == 0 && server.own.tls.may_have_answered;
    events.emit_if(has_records && was_reply, Event::EndInHindsight);
    if has_records && (was_reply || client.count == server.count) {
        client.count = client.count.wrapping_add(1);
        events.begin_turn(client.count == 1);
    }
    if has_records || scan.found.was_inside_message {
        events.emit(Event::Again);
        events.emit_if(!client.is_inside_message(), Event::Complete);
    }
}

#[inline(always)]
fn finish_replies(scan: &mut Scan, service: &Service) {
    let (server, client, found) = (&mut scan.reader, &scan.peer, &scan.found);
    let is_due = server.count != client.count;
    // What came before any request, or before a record of another length, was a ticket.
    let saw_ticket = match found.begun {
        0 => found.doubtful_length != 0 && !is_due,
        _ => !found.was_past_tickets && server.own.tls.ticket_length != 0,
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
    fn read_record_header(&mut self, byte: u8) {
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
        if kind == APPLICATION_DATA && length != ALERT_BYTES {
            self.reader.is_counted = match self.side {
                Side::Client => self.is_request(length),
                Side::Server => self.is_reply(length),
            };
            self.found.begun += u32::from(self.reader.is_counted);
        }
        self.reader.remaining = length.into();
        let is_hello = is_first && kind == HANDSHAKE && length != 0 && self.is_from_client();
        if is_hello && self.declared == Declared::Auto {
            self.begin_hello();
        } else {
            self.reader.expect_body();
        }
    }

    #[inline(always)]
    fn is_request(&mut self, length: u16) -> bool {
        let (client, server) = (&mut self.reader.own.tls, &self.peer.own.tls);
        if !client.is_established && !server.is_established {
            if server.has_disguised {
                client.has_disguised = true;
                client.is_established =
                    length == FINISHED_SHA256_BYTES || length == FINISHED_SHA384_BYTES;
                return false;
            }
            // Before the server has spoken, it is early data.
            client.is_established = server.has_spoken;
            if !client.is_established {
                return false;
            }
        }
        client.records = client.records.saturating_add(1);
        let [chacha, tls_13, gcm] = SETTINGS_ACK_BYTES;
        self.found.is_multiplexed |= (2..=SETTINGS_ACK_WITHIN_RECORDS).contains(&client.records)
            && if server.has_disguised {
                length == tls_13
            } else {
                length == chacha || length == gcm
            };
        true
    }

    #[inline(always)]
    fn is_reply(&mut self, length: u16) -> bool {
        let (server, client) = (&mut self.reader.own.tls, &self.peer.own.tls);
        if server.is_established {
            return true;
        }
        // A client whose last handshake record has an unusual length is done all the same.
        if !client.is_established && !client.has_disguised {
            server.has_disguised = true;
            return false;
        }
        // Tickets come on both sides of the first request, and all have one length.
        let may_be_ticket = server.has_disguised
            && self.peer.count <= 1
            && (server.ticket_length == 0 || server.ticket_length == length);
        if may_be_ticket {
            server.ticket_length = length;
            self.found.doubtful_length = length;
        }
        server.is_established = !may_be_ticket;
        server.is_established
    }
}
