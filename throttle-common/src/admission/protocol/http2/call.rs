//! What the header block that opens a stream says of its call.

use bytemuck::Zeroable;

use super::fields::{Field, Text, words};
use super::frame::{Frame, flag};
use super::hpack::{Block, END};
use super::texts::Name;
use crate::admission::layout::diversions::Kind;
use crate::admission::layout::rules::{method_id, method_step};
use crate::admission::protocol::{HEAD, Head, Path, Source};

const POST: u32 = method_id(b"POST");
const HEALTH_SERVICE: &[u8] = b"/grpc.health.v1.Health/";

/// Whose the calls of a connection have been.
#[derive(Clone, Copy, Default, PartialEq, Eq, Zeroable)]
#[repr(u8)]
enum Senders {
    #[default]
    Unknown = 0,
    One,
    Several,
}

/// What the earlier calls of a connection have had in common. A call that a segment cuts is refused
/// before that passes or never, and what it has yet to say is then taken to be the same.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
struct Habit {
    tenant: u16,
    senders: Senders,
    /// One of them had a body, and the latest such was gRPC's.
    has_body: bool,
    is_grpc: bool,
}

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
pub struct Call {
    head: Head,
    path: Path,
    /// For [`Head::read_forwarded`].
    recent: u64,
    /// Whose block is being read.
    pub(super) stream: u32,
    /// The first frame of that block.
    pub(super) frame: Frame,
    method: u32,
    habit: Habit,
    /// A segment has ended within the block.
    pub(super) is_cut: bool,
    has_method: bool,
    is_past_path: bool,
    /// Its path has parted from that of the health service.
    is_other_service: bool,
    has_content_type: bool,
    is_grpc: bool,
}

impl Call {
    #[inline(always)]
    pub(super) fn begin(&mut self, stream: u32) {
        self.head = Head::default();
        self.path.forget();
        (self.recent, self.stream, self.method) = (0, stream, 0);
        (self.has_method, self.is_past_path) = (false, false);
        (self.has_content_type, self.is_cut) = (false, false);
        (self.is_grpc, self.is_other_service) = (self.habit.is_grpc, false);
    }

    /// The block has ended. `is_partial` if not all of it could be read.
    #[inline(always)]
    pub(super) fn end(&mut self, is_partial: bool) {
        let (habit, tenant) = (&mut self.habit, self.head.tenant);
        self.is_grpc &= self.has_content_type || is_partial;
        if !self.frame.has(flag::END_STREAM) {
            (habit.has_body, habit.is_grpc) = (true, self.is_grpc);
        }
        // Clients send no key with a health check, nor a large token.
        if tenant != 0 || (self.is_cut && !is_partial) {
            habit.senders = match habit.senders {
                Senders::Unknown => Senders::One,
                Senders::One if habit.tenant == tenant => Senders::One,
                _ => Senders::Several,
            };
            habit.tenant = tenant;
        }
    }

    #[inline(always)]
    pub(super) fn kind(&self) -> Kind {
        if self.is_grpc && (self.has_content_type || !self.frame.has(flag::END_STREAM)) {
            Kind::Grpc
        } else if self.frame.has(flag::END_STREAM) {
            Kind::Plain
        } else {
            Kind::Upload
        }
    }

    /// What it is turned into.
    #[inline(always)]
    pub(super) fn diverted(&self) -> Name {
        match self.kind() {
            Kind::Grpc => Name::GRPC_REQUEST,
            _ if self.method == HEAD => Name::HEAD_REQUEST,
            _ => Name::GET_REQUEST,
        }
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

    /// Whether what has been read and the connection's habit are enough to judge it. Its class is
    /// given up for that only while the connection `has_refusals`.
    #[inline(always)]
    pub(super) fn can_be_guessed(&self, source: &impl Source, has_refusals: bool) -> bool {
        let rules = source.rules();
        let is_bodiless = self.frame.has(flag::END_STREAM);
        let is_like_any = rules.has_routes == 0 && (self.is_other_service || is_bodiless);
        let has_kind = self.has_content_type
            || self.habit.has_body
            || is_bodiless
            || (self.has_method && self.method != POST);
        let has_tenant = rules.tenant_header[0] == 0 || self.head.tenant != 0;
        ((self.has_path() && self.has_method) || (has_refusals && is_like_any))
            && has_kind
            && (has_tenant || self.habit.senders == Senders::One)
    }

    /// After [`Self::describe`], for a block that has not ended.
    #[inline(always)]
    pub(super) fn guess_tenant(&self, head: &mut Head) {
        if head.tenant == 0 && self.habit.senders == Senders::One {
            head.tenant = self.habit.tenant;
        }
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
        (self.is_grpc || !self.has_content_type) && self.has_path() && !self.is_other_service
    }

    #[inline(always)]
    fn read_path(&mut self, length: u32, letter: u8) {
        static EXPECTED: [u8; 32] = crate::padded(HEALTH_SERVICE);
        let position = length.wrapping_sub((letter != END).into());
        self.is_other_service |= (position as usize) < HEALTH_SERVICE.len()
            && letter != EXPECTED[crate::masked(position, EXPECTED.len())];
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
        } else if length_before < Text::KEPT_BYTES && letter == END {
            self.is_grpc = false;
        }
        self.has_content_type |= letter == END;
    }
}
