//! Where a client's handshake ends. TLS 1.3 disguises its last flight as application data, so only the
//! lengths of its records tell it from the first request (RFC 8446, section 4.4).
//!
//! | the client | sends |
//! |---|---|
//! | was asked for no certificate | `Finished` |
//! | gives each message a record, as OpenSSL does | `Certificate`, a signature unless that is empty, and `Finished` |
//! | packs them, as rustls and Java's `SSLEngine` do | one record of any length |
//!
//! A request that follows a packed flight at once, and is as long as a signature, passes unjudged. The
//! opposite mistake would give a slot to a connection that asks for nothing.

use bytemuck::Zeroable;

use super::{OVERHEAD_BYTES, PADDING_BYTES, Session};
use crate::admission::protocol::Scan;

const FINISHED_SHA256_BYTES: u16 = 36 + OVERHEAD_BYTES as u16;
const FINISHED_SHA384_BYTES: u16 = 52 + OVERHEAD_BYTES as u16;
const FINISHED_PADDED_BYTES: u16 = FINISHED_SHA384_BYTES + PADDING_BYTES as u16;
/// With the message's header, the algorithm and the length.
const AROUND_SIGNATURE_BYTES: u16 = 8 + OVERHEAD_BYTES as u16;
/// The flight goes on after a record that is full.
const FULL_RECORD_BYTES: u16 = 1 << 14;

/// What a client's records have seemed to be, while no `Finished` has shown whether it pads them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(u8)]
pub(super) enum Flight {
    #[default]
    NotInDoubt = 0,
    /// Or the whole flight.
    Certificate,
    /// Or the first request.
    Signature,
}

impl Session {
    /// What a client's records may have beyond its `overhead`.
    #[inline(always)]
    pub(super) fn possible_padding(&self) -> u16 {
        u16::from(self.flight != Flight::NotInDoubt) * u16::from(PADDING_BYTES)
    }
}

impl Scan {
    /// Of a client's record.
    #[inline(always)]
    pub(super) fn is_past_handshake(&mut self, length: u16) -> bool {
        let (client, server) = (&mut self.reader.own.tls, &self.peer.own.tls);
        if client.is_established || server.is_established {
            // It is too short to be padded.
            if length <= u16::from(OVERHEAD_BYTES + PADDING_BYTES) {
                client.flight = Flight::NotInDoubt;
            }
            return true;
        }
        if !server.has_disguised {
            // Before the server has spoken, it is early data.
            client.is_established = server.has_spoken;
            return client.is_established;
        }
        (client.has_disguised, client.overhead) = (true, OVERHEAD_BYTES);
        if client.flight == Flight::Certificate {
            // A server that has asked for a certificate sends no ticket until it has the whole flight.
            client.is_established = server.ticket_length != 0 || !may_be_signature(length);
            client.flight = Flight::Signature;
            return client.is_established;
        }
        let is_padded = length == FINISHED_PADDED_BYTES
            || (length == FINISHED_SHA384_BYTES && server.hello.has_chosen_sha256);
        if is_padded || length == FINISHED_SHA256_BYTES || length == FINISHED_SHA384_BYTES {
            client.overhead += u8::from(is_padded) * PADDING_BYTES;
            (client.is_established, client.flight) = (true, Flight::NotInDoubt);
            return false;
        }
        client.is_established = client.flight == Flight::Signature;
        if !client.is_established && (FINISHED_SHA256_BYTES..FULL_RECORD_BYTES).contains(&length) {
            client.flight = Flight::Certificate;
        }
        client.is_established
    }
}

#[inline(always)]
fn may_be_signature(length: u16) -> bool {
    let bytes = length.wrapping_sub(AROUND_SIGNATURE_BYTES);
    is_signature(bytes) || is_signature(bytes.wrapping_sub(PADDING_BYTES.into()))
}

#[inline(always)]
fn is_signature(bytes: u16) -> bool {
    let is_edwards = matches!(bytes, 64 | 114);
    // On P-256, P-384 and P-521. Its two numbers lose their leading zeros.
    let is_ecdsa = matches!(bytes, 68..=72 | 100..=104 | 135..=139);
    let is_rsa = matches!(bytes, 128 | 256 | 384 | 512 | 1024);
    let is_ml_dsa = matches!(bytes, 2420 | 3309 | 4627);
    is_edwards || is_ecdsa || is_rsa || is_ml_dsa
}
