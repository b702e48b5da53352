//! The PROXY header, by which a balancer names its client, after the signature that
//! [`detect`](super::detect) has read. Whether it is believed is not decided here.

use super::address_text::AddressText;
use super::{Event, Protocol, Scan, Source, Speaks, State};
use crate::{address::Address, masked};

/// `TCP4 source destination source-port destination-port\r\n`, or `UNKNOWN…\r\n`.
pub(super) struct ProxyV1;

/// The specification's bound on a line.
const MAX_LINE_BYTES: u8 = 107;
const TCP: u64 = u32::from_be_bytes(*b"\0TCP") as u64;

impl Protocol for ProxyV1 {
    type Progress = ();

    #[inline(always)]
    fn prepare(scan: &mut Scan) {
        detect_anew_if_lost(scan);
    }

    #[inline(always)]
    fn read(scan: &mut Scan, _source: &impl Source, byte: u8) {
        if !scan.is_from_client() {
            return scan.skip_rest();
        }
        let reader = &mut scan.reader;
        let field = reader.remaining;
        reader.position += 1;
        match (byte, field) {
            (b'\n', _) => {
                if reader.recent >> 8 == TCP
                    && let Some(address) = scan.head.address.finish()
                {
                    scan.events.peer = *address;
                    scan.events.emit(Event::Peer);
                }
                end_header(scan);
            }
            _ if reader.position > MAX_LINE_BYTES => reader.lose(),
            (b' ', _) => reader.remaining += 1,
            (_, 0) => reader.remember(byte),
            (_, 1) => scan.head.address.push(byte),
            _ => {}
        }
    }
}

/// A command, a family, the length of the rest, and then the source's address.
pub(super) struct ProxyV2;

const FIXED_BYTES: u8 = 4;
/// The command `PROXY` of version 2, with TCP over IPv4 and over IPv6.
const TCP_OVER_IPV4: u32 = 0x2111;
const TCP_OVER_IPV6: u32 = 0x2121;

impl Protocol for ProxyV2 {
    type Progress = ();

    #[inline(always)]
    fn prepare(scan: &mut Scan) {
        detect_anew_if_lost(scan);
    }

    #[inline(always)]
    fn read(scan: &mut Scan, _source: &impl Source, byte: u8) {
        if !scan.is_from_client() {
            return scan.skip_rest();
        }
        let (reader, address) = (&mut scan.reader, &mut scan.head.forwarded);
        let position = reader.position;
        reader.position += 1;
        if position < FIXED_BYTES {
            reader.remember(byte);
            if reader.position < FIXED_BYTES {
                return;
            }
            (reader.code, reader.remaining) =
                ((reader.recent >> 16) as u32, reader.recent & 0xffff);
        } else {
            let octets: &mut [u8; 16] = bytemuck::cast_mut(&mut address.words);
            octets[masked((position - FIXED_BYTES).into(), 16)] = byte;
            reader.remaining -= 1;
        }
        let address_bytes = match reader.code {
            TCP_OVER_IPV4 => 4,
            TCP_OVER_IPV6 => 16,
            _ => 0,
        };
        if reader.position < FIXED_BYTES + address_bytes {
            if reader.remaining == 0 {
                reader.lose();
            }
            return;
        }
        if address_bytes == 4 {
            *address = Address::from_ipv4_word(bytemuck::cast::<_, [u32; 4]>(address.words)[0]);
        }
        if reader.remaining == 0 {
            // Only a header with no address can end here.
            return end_header(scan);
        }
        (reader.state, reader.ends_batch) = (State::Body, true);
        scan.head.is_forwarded = address_bytes != 0;
    }

    #[inline(always)]
    fn finish(scan: &mut Scan, _source: &impl Source) {
        if scan.is_from_client() && scan.reader.ends_batch && scan.reader.state == State::Idle {
            scan.events.peer = scan.head.forwarded;
            scan.events.emit_if(scan.head.is_forwarded, Event::Peer);
            end_header(scan);
        }
    }
}

#[inline(always)]
fn end_header(scan: &mut Scan) {
    scan.reader.end_message();
    scan.reader.ends_batch = false;
    (scan.head.address, scan.head.is_forwarded) = (AddressText::default(), false);
    scan.switch_to(Speaks::Undetected);
}

/// What follows a header that could not be read is like a connection whose start was not seen.
#[inline(always)]
fn detect_anew_if_lost(scan: &mut Scan) {
    if scan.reader.state == State::Lost || scan.peer.state == State::Lost {
        scan.switch_to(Speaks::Undetected);
    }
}
