//! Both directions of a connection, and what it speaks.

use bytemuck::Zeroable;

use super::{Declared, Head, Reader, Side, Speaks, State};

/// Where a connection stands between two segments. Each direction writes its own reader.
#[derive(Clone, Copy, Debug, Zeroable)]
#[repr(C)]
pub struct Conversation {
    pub client: Reader,
    pub server: Reader,
    /// Of the latest request.
    pub head: Head,
    pub declared: Declared,
    pub speaks: Speaks,
    /// It has an entry in `CHANNELS`, unless that was full.
    pub has_channel: bool,
    /// Bytes of the server have passed before it had one.
    pub has_server_spoken: bool,
    /// The server has agreed to go on in HTTP/2.
    pub is_upgraded: bool,
}

impl Conversation {
    /// `is_late` if the connection's start was not seen.
    #[inline(always)]
    pub fn start(&mut self, declared: Declared, is_late: bool) {
        self.declared = declared;
        if self.speaks == Speaks::Http2 && self.may_speak_http2() {
            return;
        }
        // Where HTTP/2 is allowed, HTTP/1 is too.
        self.speaks = if !declared.takes_turns() || (is_late && !self.may_speak_http2()) {
            declared.speaks()
        } else {
            Speaks::Undetected
        };
        if is_late {
            self.has_server_spoken = true;
            self.client.join_late();
            self.server.join_late();
            self.server.count = self.client.count;
            self.note_gap();
        }
    }

    /// After a late start: the client spoke last, so what looks like a response now is one.
    #[inline(always)]
    pub fn note_unread_request(&mut self) {
        if self.speaks == Speaks::Http1 {
            self.client.guess_boundary();
        }
    }

    /// By what its service declares.
    #[inline(always)]
    pub fn may_speak_http2(&self) -> bool {
        self.declared.includes(Declared::Http2)
    }

    /// Whether a segment of `side` may be one of HTTP/2. A server's can be before that is known.
    #[inline(always)]
    pub fn may_have_frames(&self, side: Side) -> bool {
        let is_opening = matches!(
            self.speaks,
            Speaks::Undetected | Speaks::ProxyV1 | Speaks::ProxyV2
        );
        self.has_channel
            || self.speaks == Speaks::Http2
            || (is_opening && side == Side::Server && self.may_speak_http2())
    }

    /// Passes over bytes that went by unread. True if a message of that side has thereby ended.
    #[inline(always)]
    pub fn skip(&mut self, side: Side, length: u32) -> bool {
        if side == Side::Server {
            self.server.skip(length);
            return self.speaks.is_at_end(&self.server);
        }
        if self.client.ends_batch {
            self.client.lose();
        }
        self.client.skip(length);
        if self.client.state == State::Lost {
            self.note_gap();
        }
        self.speaks.is_at_end(&self.client)
    }

    #[inline(always)]
    fn note_gap(&mut self) {
        self.client.gaps = self.server.gaps.wrapping_add(1);
        self.client.turn = self.server.turn.wrapping_add(1);
    }
}
