//! What a protocol tells of the bytes that it has read.

use bytemuck::Zeroable;

use crate::address::Address;

/// In the order in which they are acted on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Event {
    /// [`Events::peer`] is the real client's address.
    Peer = 1 << 0,
    /// The record of an earlier [`Self::MaybeEnd`] was the reply.
    EndInHindsight = 1 << 1,
    /// Requests have begun, and as much is known of them as will be in time.
    Begin = 1 << 2,
    /// The heads of requests have ended.
    Head = 1 << 3,
    /// More of the request has come.
    More = 1 << 4,
    /// The same, in a protocol whose requests may go on after they seemed complete.
    Again = 1 << 5,
    Complete = 1 << 6,
    FirstByte = 1 << 7,
    /// More of the response has come.
    Body = 1 << 8,
    /// The server goes on to a pipelined request, at a time that cannot be seen.
    Next = 1 << 9,
    /// This was the reply, unless an [`Self::End`] follows.
    MaybeEnd = 1 << 10,
    /// The response has ended.
    End = 1 << 11,
    /// The connection speaks another protocol from here on.
    Switch = 1 << 12,
    /// The sender has reset the stream.
    Cancel = 1 << 13,
}

/// The events of one batch of bytes, all of one stream.
#[derive(Clone, Copy, Debug, Default, Zeroable)]
#[repr(C)]
pub struct Events {
    pub peer: Address,
    /// The value of a failed response's `Retry-After`, padded with zeros.
    pub retry_after: [u64; 4],
    bits: u32,
    /// 0 where a connection has one request at a time.
    pub stream: u32,
    /// How many requests began, and how many heads ended.
    pub begun: u32,
    pub heads: u32,
    /// Responses that began, in a protocol where each has a request.
    pub responses: u32,
    /// The first of them says that the server is in trouble: 429 or 5xx.
    pub has_failed: bool,
    /// The request's wait will say nothing of the server, which is busy with an earlier response.
    pub is_behind_response: bool,
    /// The request is its connection's first, and was let in with the connection.
    pub is_first: bool,
    /// It may be a login, which is no ordinary request.
    pub may_be_login: bool,
    /// Its method is `HEAD`.
    pub is_bodiless: bool,
    /// Its connection may end without a word of it, so only a lease is sure to free its slot.
    pub may_end_unseen: bool,
    /// It counts against the limit, but is not held to it.
    pub is_unrefusable: bool,
    /// It has a head, which [`Scan::head`](super::Scan::head) describes.
    pub has_head: bool,
}

impl Events {
    #[inline(always)]
    pub fn has(&self, event: Event) -> bool {
        self.bits & event as u32 != 0
    }

    /// Of all that there are, as the sum of their values.
    #[inline(always)]
    pub fn bits(&self) -> u32 {
        self.bits
    }

    #[inline(always)]
    pub fn emit(&mut self, event: Event) {
        self.bits |= event as u32;
    }

    #[inline(always)]
    pub fn emit_if(&mut self, condition: bool, event: Event) {
        self.bits |= u32::from(condition) * event as u32;
    }

    /// For a protocol whose requests have no head.
    #[inline(always)]
    pub(super) fn begin_turn(&mut self, is_first: bool) {
        (self.begun, self.heads, self.is_first) = (1, 1, is_first);
        self.bits |= Event::Begin as u32 | Event::Head as u32;
    }

    /// For a protocol where a response's end cannot be seen.
    #[inline(always)]
    pub(super) fn end_turn(&mut self) {
        self.bits |= Event::FirstByte as u32 | Event::End as u32;
    }
}
