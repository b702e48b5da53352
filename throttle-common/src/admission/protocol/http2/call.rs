//! What the header block that opens a stream says of its call.

use bytemuck::Zeroable;

use super::fields::{Field, Text, words};
use super::hpack::{Block, END};
use crate::admission::layout::rules::{method_id, method_step};
use crate::admission::protocol::{Head, Path, Source};

const POST: u32 = method_id(b"POST");

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Call {
    head: Head,
    path: Path,
    /// For [`Head::read_forwarded`].
    recent: u64,
    /// Whose block is being read.
    pub(super) stream: u32,
    method: u32,
    has_method: bool,
    is_past_path: bool,
    has_content_type: bool,
    pub(super) is_grpc: bool,
}

impl Call {
    #[inline(always)]
    pub(super) fn begin(&mut self, stream: u32) {
        self.head = Head::default();
        self.path.forget();
        (self.recent, self.stream, self.method) = (0, stream, 0);
        (self.has_method, self.is_past_path) = (false, false);
        (self.has_content_type, self.is_grpc) = (false, false);
    }

    /// The latest letter of the value that `block` is in.
    #[inline(always)]
    pub(super) fn read(&mut self, source: &impl Source, block: &Block, letter: u8, proxied: bool) {
        match block.field {
            Field::Method if letter == END => self.has_method = true,
            Field::Method => self.method = method_step(self.method, letter.to_ascii_uppercase()),
            Field::Path if !self.is_past_path => self.read_path(block.text.length, letter),
            Field::ContentType => self.read_content_type(&block.text, letter),
            Field::Tenant => self.head.read_credential(source, letter),
            Field::Forwarded if proxied => {
                self.head.read_forwarded(source, &mut self.recent, letter);
            }
            _ => {}
        }
    }

    #[inline(always)]
    pub(super) fn has_path(&self) -> bool {
        self.path.readable_length().is_some()
    }

    /// Whether the fields that have not been read could change how it is judged or refused.
    #[inline(always)]
    pub(super) fn lacks_fields(&self, source: &impl Source, is_proxied: bool) -> bool {
        !(self.has_path() && self.has_method)
            || (self.method == POST && !self.has_content_type)
            || (source.rules().tenant_header[0] != 0 && self.head.tenant == 0)
            || is_proxied
    }

    /// Finds its class. `is_unread` if a field that matters could not be read.
    #[inline(always)]
    pub(super) fn describe(&mut self, source: &impl Source, is_unread: bool, head: &mut Head) {
        let is_health_check = self.is_health_check();
        source.classify(self.method, &mut self.path, &mut self.head.class);
        self.head.class.rules.exempt |= u8::from(is_health_check);
        self.head.class.is_unrouted |= is_unread;
        *head = self.head;
    }

    /// A balancer or kubelet that is refused takes a busy server for a dead one.
    #[inline(always)]
    fn is_health_check(&self) -> bool {
        const SERVICE: &[u8] = b"/grpc.health.v1.Health/";
        const WORDS: [u64; 3] = words(SERVICE);
        const LAST_MASK: u64 = words::<3>(&[0xff; SERVICE.len()])[2];
        let start = &self.path.query.key.path[..24];
        let [first, second, third]: [u64; 3] = bytemuck::pod_read_unaligned(start);
        self.is_grpc
            && self.path.readable_length().unwrap_or(0) as usize > SERVICE.len()
            && (first ^ WORDS[0]) | (second ^ WORDS[1]) | (third & LAST_MASK ^ WORDS[2]) == 0
    }

    #[inline(always)]
    fn read_path(&mut self, length: u32, letter: u8) {
        match (letter, length) {
            (END | b'?' | b'#', _) => {
                self.path.end();
                self.is_past_path = true;
            }
            (b'/', 1) => self.path.begin(),
            (_, 1) => self.is_past_path = true,
            _ => self.path.push(letter),
        }
    }

    /// `application/grpc-web` is another protocol.
    #[inline(always)]
    fn read_content_type(&mut self, value: &Text, letter: u8) {
        let length_before = value.length.wrapping_sub((letter != END).into());
        if length_before == Text::KEPT_BYTES {
            self.is_grpc = value.is(const { words(b"application/grpc") }) && letter != b'-';
        }
        self.has_content_type |= letter == END;
    }
}
