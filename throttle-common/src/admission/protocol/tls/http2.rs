//! HTTP/2 inside TLS: which connections carry it, and which of their records are of no call.
//!
//! Such a connection is timed by turns, as any other is. But its ends also send frames that nobody
//! answers, and only their lengths tell them from calls. A call that is missed costs a sample, while
//! a frame that is taken for a call seems to wait for ever. So in doubt a client's record begins no
//! turn, and a server's ends one.

use bytemuck::Zeroable;

use super::{OVERHEAD_BYTES, Session};
use crate::admission::layout::records::Service;
use crate::admission::protocol::{Reader, Scan};

/// The lengths of the frames, with their headers. A reset and a `GOAWAY` are as long as two of them.
const ACK: u16 = 9;
const WINDOW_UPDATE: u16 = 13;
const PING: u16 = 17;
const PREFACE: u16 = 24;
const SETTING: u16 = 6;
/// Bit `n` is set if `n` bytes are one or two of those frames, or several updates of a window.
const CONTROL_LENGTHS: u64 = 1 << ACK
    | 1 << WINDOW_UPDATE
    | 1 << PING
    | 1 << (ACK + WINDOW_UPDATE)
    | 1 << (2 * WINDOW_UPDATE)
    | 1 << (WINDOW_UPDATE + PING)
    | 1 << (3 * WINDOW_UPDATE)
    | 1 << (4 * WINDOW_UPDATE);
/// Nine settings, with an update of the window, and after a preface or before an acknowledgment.
const MAX_OPENING_BYTES: u16 = PREFACE + ACK + 9 * SETTING + WINDOW_UPDATE;
const MAX_GREETING_BYTES: u16 = MAX_OPENING_BYTES - PREFACE + ACK;

/// The settings have been acknowledged by the time that so many turns have ended.
const TURNS_TO_SHOW: u32 = 2;
/// A longer record is of an upload.
const MAX_CALL_BYTES: u16 = 4096;
/// Records that follow each other so closely are counted as one head and its body.
const ONE_MESSAGE_US: u32 = 1000;
/// After so many calls a connection is no longer a newcomer's, and after so many not a visitor's.
const CALLS_OF_KEPT: u16 = 4;
const CALLS_OF_LONG_LIVED: u16 = 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(u8)]
pub(super) enum Carries {
    /// HTTP/1, or another protocol of turns.
    #[default]
    Turns = 0,
    /// Its client offers both, and TLS 1.3 hides the server's choice.
    Either,
    Http2,
}

impl Scan {
    /// A client's record of application data: whether it may begin or continue a call.
    #[inline(always)]
    pub(super) fn may_be_call(&mut self, service: &Service, length: u16) -> bool {
        let bytes = length.wrapping_sub(self.reader.own.tls.overhead.into());
        if self.reader.own.tls.carries != Carries::Http2 {
            let carries = carries(&self.reader, &self.peer.own.tls, service, bytes);
            self.reader.own.tls.carries = carries;
            if carries != Carries::Http2 {
                return true;
            }
            service.multiplexed_tls.add(1);
            remember(service, true);
        }
        let client = &mut self.reader.own.tls;
        let unpadded = bytes.wrapping_sub(client.possible_padding());
        if client.messages == 0 && !client.has_greeted {
            // The preface may have a record of its own.
            if bytes == PREFACE || unpadded == PREFACE {
                return false;
            }
            client.has_greeted = is_opening(bytes) || is_opening(unpadded);
            if client.has_greeted {
                return false;
            }
        }
        let is_control = match client.overhead {
            0 => u32::from(length) < u64::BITS,
            _ => is_control(bytes) || is_control(unpadded),
        };
        self.found.has_bulk |= bytes > MAX_CALL_BYTES;
        !is_control
    }

    /// A server's record after the handshake: whether it is its settings, or acknowledges the client's.
    #[inline(always)]
    pub(super) fn is_greeting(&mut self, service: &Service, length: u16) -> bool {
        let (server, client) = (&mut self.reader.own.tls, &self.peer.own.tls);
        if !client.hello.names_http2 || server.messages != 0 {
            return false;
        }
        let overhead = if server.has_disguised {
            OVERHEAD_BYTES
        } else {
            client.overhead
        };
        let bytes = length.wrapping_sub(overhead.into());
        server.has_acknowledged |= is_acknowledgment(bytes);
        let is_short = bytes <= MAX_GREETING_BYTES;
        // A server may greet before its client has sent the preface.
        let is_unasked = client.messages == 0 && is_short;
        if client.carries != Carries::Http2 && !is_unasked {
            return false;
        }
        if server.has_greeted && bytes <= ACK + WINDOW_UPDATE {
            return true;
        }
        // Two short records of one length were session tickets, and the settings are still to come.
        if server.has_greeted && length == server.ticket_length {
            server.has_greeted = false;
            return true;
        }
        if server.has_greeted || !is_short {
            return false;
        }
        if server.ticket_length != 0 {
            service.ticket_length.store(server.ticket_length.into());
        }
        (server.has_greeted, server.ticket_length) = (true, length);
        (server.is_established, server.may_have_answered) =
            (client.carries == Carries::Http2, false);
        true
    }

    /// Counts a batch of a kept connection. One turn stands for all the calls that wait on it, so only
    /// these counts can show that they pile up.
    #[inline(always)]
    pub(super) fn count_calls(&mut self, service: &Service, now_ns: u64) {
        let is_call = self.is_from_client();
        let client = if is_call {
            &self.reader.own.tls
        } else {
            &self.peer.own.tls
        };
        let calls = client.messages;
        if client.carries != Carries::Http2 || calls <= CALLS_OF_KEPT || self.found.begun == 0 {
            return;
        }
        let (kept, time_us) = (&service.kept_tls, (now_ns / 1000) as u32);
        if !is_call {
            kept.answer_bytes.add(self.found.record_bytes.into());
        } else if calls > CALLS_OF_LONG_LIVED {
            kept.long_lived_calls.add((!self.found.has_bulk).into());
        }
        let counted_us = &mut self.reader.own.tls.counted_us;
        if time_us.wrapping_sub(*counted_us) >= ONE_MESSAGE_US && !self.found.has_bulk {
            *counted_us = time_us;
            (if is_call { &kept.calls } else { &kept.answers }).add(1);
        }
    }
}

/// At a client's record of `bytes`. Where ALPN does not tell, the service's latest connection does.
#[inline(always)]
fn carries(reader: &Reader, server: &Session, service: &Service, bytes: u16) -> Carries {
    let (client, was_chosen) = (&reader.own.tls, service.chooses_http2.load() != 0);
    let is_http2 = if !client.hello.is_read {
        was_chosen
    } else if !client.hello.names_http2 {
        false
    } else if !server.has_disguised {
        server.hello.names_http2 || (!server.hello.is_read && was_chosen)
    } else if !client.hello.names_http1 || was_chosen || server.has_acknowledged {
        true
    } else if reader.count < TURNS_TO_SHOW && !is_acknowledgment(bytes) {
        return Carries::Either;
    } else {
        client.carries == Carries::Either && is_acknowledgment(bytes)
    };
    if is_http2 {
        Carries::Http2
    } else {
        Carries::Turns
    }
}

/// At a server's first reply. One that has answered an offer of HTTP/2 with no settings has stopped
/// choosing it.
#[inline(always)]
pub(super) fn note_first_reply(service: &Service, client: &Session, server: &Session) {
    if client.hello.names_http2 && !server.has_greeted && !server.has_acknowledged {
        remember(service, false);
    }
}

/// Written only when it changes, so that CPUs share the word.
#[inline(always)]
fn remember(service: &Service, chooses_http2: bool) {
    if service.chooses_http2.load() != u64::from(chooses_http2) {
        service.chooses_http2.store(chooses_http2.into());
    }
}

/// A client's settings, with or without the preface, which is as long as four of them.
#[inline(always)]
fn is_opening(bytes: u16) -> bool {
    let rest = bytes.wrapping_sub(ACK) % SETTING;
    bytes <= MAX_OPENING_BYTES && (rest == 0 || rest == WINDOW_UPDATE % SETTING)
}

#[inline(always)]
fn is_control(bytes: u16) -> bool {
    u32::from(bytes) < u64::BITS && CONTROL_LENGTHS >> bytes & 1 != 0
}

#[inline(always)]
fn is_acknowledgment(bytes: u16) -> bool {
    bytes == ACK || bytes == ACK + WINDOW_UPDATE
}
