//! Follows the commonest exchange without reading it: a `GET` in one segment, and a success in reply.
//!
//! The end of such a response is not looked for. The server's reader is left lost, as after missed bytes, so
//! no refusal is written on the connection until a later response has been read.

use core::ops::Range;

use super::{GET, unanswered};
use crate::admission::memory::Frame;
use crate::admission::protocol::word::Word;
use crate::admission::protocol::{Conversation, Declared, Scan, Speaks, State, WINDOW_BYTES};

/// A browser's head with its cookies, in the one segment that an MTU of 1,500 allows.
const MAX_WINDOWS: u32 = 6;
const METHOD: Word = Word::new(u64::from_le_bytes(*b"GET /\0\0\0"), 5);

/// Whether the client's next byte begins a request, with every earlier one answered.
#[inline(always)]
pub fn awaits_request(conversation: &Conversation) -> bool {
    let Conversation { client, server, .. } = conversation;
    let is_http = match conversation.speaks {
        Speaks::Undetected => {
            conversation.declared.includes(Declared::Http)
                && !(client.is_late || conversation.has_server_spoken)
        }
        speaks => speaks == Speaks::Http1 && matches!(server.state, State::Idle | State::Lost),
    };
    is_http
        && client.state == State::Idle
        && client.position == 0
        && client.count == server.count
        && is_in_step(conversation)
}

/// Whether the payload is the whole head of one `GET`, and no more.
#[inline(always)]
pub fn is_plain_get(frame: &impl Frame, payload: Range<u32>, scan: &mut Scan) -> bool {
    blank_line(frame, &payload, scan) == Some(payload.end.wrapping_sub(b"\r\n".len() as u32))
}

/// Counts it. True if it has shown what the connection speaks.
#[inline(always)]
pub fn pass_get(conversation: &mut Conversation) -> bool {
    let client = &mut conversation.client;
    (client.count, client.code) = (client.count.wrapping_add(1), GET);
    client.note_method();
    core::mem::replace(&mut conversation.speaks, Speaks::Http1) != Speaks::Http1
}

/// How many responses begin in the server's payload. `None` if it has to be read, as an error does.
#[inline(always)]
pub fn pass_response(
    frame: &impl Frame,
    payload: Range<u32>,
    conversation: &mut Conversation,
) -> Option<u32> {
    if conversation.speaks != Speaks::Http1 || !is_in_step(conversation) {
        return None;
    }
    let Conversation { client, server, .. } = conversation;
    match (unanswered(client, server), server.state) {
        (0, State::Lost) if server.count != 0 => Some(0),
        (1, State::Idle | State::Lost) if client.code == GET => {
            let start: [u8; b"HTTP/1.1 2".len()] = frame.read(payload.start)?;
            if !matches!(start, [b'H', b'T', b'T', b'P', .., b' ', b'2' | b'3']) {
                return None;
            }
            server.count = client.count;
            server.lose();
            Some(1)
        }
        _ => None,
    }
}

/// No bytes were missed, and the client waits for each response.
#[inline(always)]
fn is_in_step(Conversation { client, server, .. }: &Conversation) -> bool {
    client.gaps == server.gaps && !(client.own.http1.has_pipelined || server.own.http1.is_unsure)
}

/// Where the blank line is that ends the head of a `GET`.
#[inline(always)]
fn blank_line(frame: &impl Frame, payload: &Range<u32>, scan: &mut Scan) -> Option<u32> {
    let (mut at, mut last_line_feeds) = (payload.start, 0);
    for _ in 0..MAX_WINDOWS {
        let length = payload.end.checked_sub(at).filter(|it| *it != 0)?;
        frame.load(at, length.min(WINDOW_BYTES), &mut scan.window)?;
        if at == payload.start && Word::new(u64::from_le(scan.window[0]), METHOD.length) != METHOD {
            return None;
        }
        for bits in &scan.window {
            let word = Word::new(u64::from_le(*bits), Word::BYTES);
            let line_feeds = word.marks(b'\n');
            let line_starts = line_feeds << u8::BITS | last_line_feeds >> (u64::BITS - u8::BITS);
            let blanks = line_starts & (line_feeds | word.marks(b'\r'));
            if blanks != 0 {
                // One that ends in a bare line feed is left to the reader.
                let is_bare = blanks & blanks.wrapping_neg() & line_feeds != 0;
                return (!is_bare).then(|| at + Word::first_marked(blanks));
            }
            (at, last_line_feeds) = (at + Word::BYTES, line_feeds);
        }
    }
    None
}
