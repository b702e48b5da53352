//! One end of an HTTP/2 connection, which panics where a real one would end the connection.

use std::collections::HashSet;

use throttle_common::admission::protocol::http2::{flag, kind};

use super::hpack::{Encoder, Fields, Table};

/// The default of `MAX_FRAME_SIZE`.
const MAX_FRAME_BYTES: usize = 1 << 14;

pub enum Message {
    /// With whether it ends its stream.
    Block(Fields, bool),
    Data(Vec<u8>, bool),
    Reset,
}

#[derive(Default)]
pub struct Peer {
    pub written: Vec<u8>,
    pub encoder: Encoder,
    /// It ignores the table size that it is told.
    pub is_deaf: bool,
    pub unacknowledged_settings: u32,
    /// Those that it has got of a type that it does not know.
    pub unknown_frames: usize,
    /// Of the other end's GOAWAY.
    pub last_stream: Option<u32>,
    is_greeted: bool,
    /// How many of the other end's bytes it has read.
    pub read: usize,
    table: Table,
    /// The block that is being continued, and whether it ends its stream.
    block: Option<(Vec<u8>, bool)>,
    ended: HashSet<u32>,
}

pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

impl Peer {
    pub fn send(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        self.written.extend(frame(kind, flags, stream, payload));
    }

    pub fn send_settings(&mut self, settings: &[(u16, u32)]) {
        let bytes = |it: &(u16, u32)| [&it.0.to_be_bytes()[..], &it.1.to_be_bytes()].concat();
        let payload: Vec<u8> = settings.iter().flat_map(bytes).collect();
        self.send(kind::SETTINGS, 0, 0, &payload);
        self.unacknowledged_settings += 1;
    }

    /// `form` picks padding, a priority or a continuation.
    pub fn send_block(&mut self, stream: u32, fields: &Fields, ends_stream: bool, form: usize) {
        let (block, end) = (self.encoder.encode(fields), u8::from(ends_stream));
        let (flags, payload) = match form % 8 {
            _ if block.len() > MAX_FRAME_BYTES => return self.send_continued(stream, &block, end),
            5 => (flag::PADDED, [&[3], &block[..], &[0; 3]].concat()),
            6 => (flag::PRIORITY, [&[0, 0, 0, 0, 15], &block[..]].concat()),
            7 if block.len() > 1 => return self.send_continued(stream, &block, end),
            _ => (0, block),
        };
        self.send(
            kind::HEADERS,
            flags | end | flag::END_HEADERS,
            stream,
            &payload,
        );
    }

    fn send_continued(&mut self, stream: u32, block: &[u8], end: u8) {
        let (first, second) = block.split_at(block.len() / 2);
        self.send(kind::HEADERS, end, stream, first);
        self.send(kind::CONTINUATION, flag::END_HEADERS, stream, second);
    }

    /// The next message in the bytes that have arrived, with its stream.
    pub fn receive(&mut self, arrived: &[u8]) -> Option<(u32, Message)> {
        loop {
            let (header, rest) = arrived.get(self.read..)?.split_first_chunk::<9>()?;
            let length = u32::from_be_bytes([0, header[0], header[1], header[2]]) as usize;
            let stream = u32::from_be_bytes([header[5], header[6], header[7], header[8]]);
            let payload = rest.get(..length)?;
            self.read += header.len() + length;
            if let Some(message) = self.take_frame(header[3], header[4], payload) {
                let is_open = match message {
                    Message::Reset => true,
                    Message::Block(_, true) | Message::Data(_, true) => self.ended.insert(stream),
                    _ => !self.ended.contains(&stream),
                };
                assert!(is_open, "stream {stream} goes on after its end");
                return Some((stream, message));
            }
        }
    }

    fn take_frame(&mut self, kind: u8, flags: u8, mut payload: &[u8]) -> Option<Message> {
        let has = |flag: u8| flags & flag != 0;
        assert_eq!(self.block.is_some(), kind == kind::CONTINUATION);
        assert!(payload.len() <= MAX_FRAME_BYTES);
        self.is_greeted |= kind == kind::SETTINGS && !has(flag::ACK);
        assert!(self.is_greeted, "a connection begins with settings");
        match kind {
            kind::DATA => return Some(Message::Data(payload.to_vec(), has(flag::END_STREAM))),
            kind::RST_STREAM => return Some(Message::Reset),
            kind::HEADERS => {
                if has(flag::PADDED) {
                    payload = &payload[1..payload.len() - usize::from(payload[0])];
                }
                let block = &payload[if has(flag::PRIORITY) { 5 } else { 0 }..];
                self.block = Some((block.to_vec(), has(flag::END_STREAM)));
            }
            kind::CONTINUATION => self.block.as_mut()?.0.extend(payload),
            kind::SETTINGS if has(flag::ACK) => {
                let left = self.unacknowledged_settings.checked_sub(1);
                self.unacknowledged_settings = left.expect("no settings were sent");
            }
            kind::SETTINGS => self.take_settings(payload),
            kind::GOAWAY => {
                let (stream, _) = payload.split_first_chunk().expect("it names a stream");
                self.last_stream = Some(u32::from_be_bytes(*stream));
            }
            _ => {
                assert_eq!(kind, kind::HIDDEN);
                self.unknown_frames += 1;
            }
        }
        let (block, ends_stream) = self.block.take_if(|_| has(flag::END_HEADERS))?;
        Some(Message::Block(self.table.decode(&block), ends_stream))
    }

    fn take_settings(&mut self, payload: &[u8]) {
        let (settings, rest) = payload.as_chunks::<6>();
        assert!(rest.is_empty());
        for [_, id, value @ ..] in settings {
            if *id == 1 && !self.is_deaf {
                self.encoder.resize(u32::from_be_bytes(*value) as usize);
            }
        }
        self.send(kind::SETTINGS, flag::ACK, 0, b"");
    }
}
