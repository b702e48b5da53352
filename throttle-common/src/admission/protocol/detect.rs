//! Tells from a connection's first bytes what it speaks.

use super::{Declared, Protocol, Scan, Source, Speaks, State};
use crate::admission::layout::records::Service;
use crate::admission::layout::rules::method_step;
use crate::{masked, padded};

/// The openings that are recognised however they are cut, since what follows them depends on it.
static SIGNATURES: [[u8; 16]; 4] = [
    padded(b"PROXY "),
    padded(b"\r\n\r\n\0\r\nQUIT\n"),
    padded(b"PRI * HTTP/2"),
    [0; 16],
];
const PROXY_V1: u32 = 0;
const PROXY_V2: u32 = 1;
const HTTP2: u32 = 2;
const PROXY_V1_BYTES: u8 = 6;
const SIGNATURE_BYTES: u8 = 12;

/// Its first bytes are still to come.
pub(super) struct Undetected;

impl Protocol for Undetected {
    type Progress = ();

    #[inline(always)]
    fn prepare(scan: &mut Scan) {
        if scan.reader.state == State::Lost {
            scan.reader.guess_boundary();
            scan.reader.is_late = true;
        }
    }

    #[inline(always)]
    fn read(scan: &mut Scan, source: &impl Source, byte: u8) {
        let Some(service) = source.service() else {
            return scan.skip_rest();
        };
        let is_late = scan.reader.is_late || scan.peer.is_late || scan.peer.state == State::Lost;
        match (scan.is_from_client(), is_late) {
            (true, false) => read_opening(scan, service, byte),
            (false, true) => guess_from_reply(scan, service),
            // A greeting says less than the client's answer will.
            _ => scan.skip_rest(),
        }
    }
}

#[inline(always)]
fn read_opening(scan: &mut Scan, service: &Service, byte: u8) {
    let reader = &mut scan.reader;
    let position = reader.position;
    let signature = match (position, byte) {
        (0, b'\r') => PROXY_V2,
        (0, _) => PROXY_V1,
        (2, b'I') if reader.remaining == PROXY_V1.into() => HTTP2,
        _ => reader.remaining as u32,
    };
    let expected = SIGNATURES[masked(signature, SIGNATURES.len())][masked(position.into(), 16)];
    if byte != expected {
        return settle(scan, service);
    }
    (reader.remaining, reader.position) = (signature.into(), position + 1);
    let speaks = match (signature, reader.position) {
        (PROXY_V1, PROXY_V1_BYTES) => Speaks::ProxyV1,
        (PROXY_V2, SIGNATURE_BYTES) => Speaks::ProxyV2,
        (HTTP2, SIGNATURE_BYTES) => {
            service.spoken.of(Declared::Http2).add(1);
            return take_up(scan, service, Declared::Http2);
        }
        _ => {
            // Should it be a method after all.
            reader.code = method_step(if position == 0 { 0 } else { reader.code }, byte);
            return;
        }
    };
    reader.end_message();
    // A second header is the client's own, which a proxy has passed on.
    if core::mem::replace(&mut reader.had_proxy_header, true) {
        return scan.give_up(service);
    }
    scan.switch_to(speaks);
}

/// The latest byte is the first that fits no signature, and is read again.
#[inline(always)]
fn settle(scan: &mut Scan, service: &Service) {
    let (position, code) = (scan.reader.position, scan.reader.code);
    let is_in_method = position != 0 && scan.reader.remaining != PROXY_V2.into();
    scan.reader.end_message();
    scan.at -= 1;

    let opened = match position {
        0 => Declared::opened_by(scan),
        _ => Declared::Opaque,
    };
    if opened != Declared::Opaque {
        service.spoken.of(opened).add(1);
    }
    match (scan.declared, opened) {
        (Declared::Tcp, _) => {
            scan.rewind();
            scan.switch_to(Speaks::Plain);
        }
        (Declared::Http | Declared::Http2 | Declared::Auto, Declared::Opaque) => {
            if is_in_method {
                let reader = &mut scan.reader;
                (reader.state, reader.position, reader.code) = (State::Method, position, code);
            }
            scan.switch_to(Speaks::Http1);
        }
        (_, Declared::Opaque) => scan.give_up_as_unknown(service),
        _ => take_up(scan, service, opened),
    }
}

/// For a connection whose start was not seen.
#[inline(always)]
fn guess_from_reply(scan: &mut Scan, service: &Service) {
    scan.rewind();
    let guess = match (scan.declared, Declared::resumed_by(scan)) {
        (Declared::Auto, resumed) | (Declared::Http2, resumed @ Declared::Http) => resumed,
        (Declared::Http2, Declared::Tls) => Declared::Opaque,
        (declared, _) => declared,
    };
    scan.reader.join_late();
    if guess == Declared::Opaque {
        return scan.give_up_as_unknown(service);
    }
    if guess == Declared::Http2 {
        service.spoken.of(guess).add(1);
    }
    scan.switch_to(guess.speaks());
}

#[inline(always)]
fn take_up(scan: &mut Scan, service: &Service, spoken: Declared) {
    if scan.declared.includes(spoken) {
        scan.switch_to(spoken.speaks());
    } else {
        scan.give_up(service);
    }
}
