//! HTTP/2's line in the table of protocols.

use super::Frame;
use crate::admission::protocol::{Conversation, Protocol, RefusalKind, Scan};

/// Its client's preface is one of the signatures in [`detect`](crate::admission::protocol::detect).
pub struct Http2;

impl Protocol for Http2 {
    type Progress = ();

    #[inline(always)]
    fn resumes(scan: &Scan) -> bool {
        let frame = Frame::parse(scan.next_word().bits.to_le(), scan.byte_after_word());
        frame.is_usual() && frame.bytes() <= scan.remaining()
    }

    #[inline(always)]
    fn has_channel() -> bool {
        true
    }

    #[inline(always)]
    fn refusal_kind(_conversation: &Conversation, scan: &Scan) -> RefusalKind {
        scan.refusal_kind
    }
}
