//! Writes a channel's edits into the segment in hand, a window at a time.

use bytemuck::Zeroable;

use crate::admission::memory::{Kernel, Steps};
use crate::admission::protocol::http2::{Channel, Edit};
use crate::admission::protocol::{WINDOW_BYTES, Window};
use crate::admission::segment::Segment;
use crate::admission::tcp::options::CHECKSUM_OFFSET;
use crate::masked;

/// The most that the kernel lets a loop take.
const MAX_STEPS: u32 = 1 << 23;

/// Positions are offsets into the payload.
#[derive(Zeroable)]
#[repr(C)]
pub struct Patch {
    window: Window,
    edit: Edit,
    number: u32,
    next_edit: u32,
    /// What is left of the edit, from the window's start.
    start: u32,
    end: u32,
    /// The bytes in the window, and how many of them have been changed.
    length: u32,
    changed: u32,
    /// What they add to the checksum.
    sum: u32,
    is_done: bool,
}

struct Patching<'a, K> {
    kernel: &'a K,
    segment: &'a Segment,
    channel: &'a Channel,
    patch: &'a mut Patch,
}

/// False if the segment could not be changed, and so may not pass.
#[inline(never)]
pub fn apply(
    kernel: &impl Kernel,
    segment: &Segment,
    channel: &Channel,
    patch: &mut Patch,
) -> bool {
    (patch.next_edit, patch.start, patch.end) = (0, 0, 0);
    (patch.length, patch.changed, patch.is_done) = (0, 0, false);
    let mut steps = Patching {
        kernel,
        segment,
        channel,
        patch,
    };
    kernel.repeat(MAX_STEPS, &mut steps);
    steps.patch.is_done
}

impl<K: Kernel> Steps for Patching<'_, K> {
    #[inline(always)]
    fn step(&mut self) -> bool {
        let patch = &*self.patch;
        if patch.changed < patch.length {
            self.change_byte();
            true
        } else if patch.length != 0 {
            self.store().is_some()
        } else if patch.start < patch.end {
            self.load().is_some()
        } else {
            self.take_edit()
        }
    }
}

impl<K: Kernel> Patching<'_, K> {
    #[inline(always)]
    fn take_edit(&mut self) -> bool {
        let (segment, patch) = (self.segment, &mut *self.patch);
        let Some(edit) = self.channel.edits(segment.side).get(patch.next_edit) else {
            patch.is_done = true;
            return false;
        };
        let offset_of = |sequence: u32| {
            let offset = (sequence.wrapping_sub(segment.sequence) as i32).max(0);
            segment.payload_length().min(offset as u32)
        };
        patch.number = self.channel.number(segment.side, patch.next_edit);
        (patch.edit, patch.next_edit) = (edit, patch.next_edit + 1);
        (patch.start, patch.end) = (offset_of(edit.start), offset_of(edit.end()));
        true
    }

    #[inline(always)]
    fn load(&mut self) -> Option<()> {
        let patch = &mut *self.patch;
        let offset = self.segment.payload_start.wrapping_add(patch.start);
        patch.length = patch.end.wrapping_sub(patch.start).min(WINDOW_BYTES);
        (patch.changed, patch.sum) = (0, 0);
        self.kernel.load(offset, patch.length, &mut patch.window)
    }

    #[inline(always)]
    fn change_byte(&mut self) {
        let patch = &mut *self.patch;
        let offset = patch.start.wrapping_add(patch.changed);
        let at = (self.segment.sequence.wrapping_add(offset)).wrapping_sub(patch.edit.start);
        let bytes: &mut [u8; WINDOW_BYTES as usize] = bytemuck::cast_mut(&mut patch.window);
        let place = &mut bytes[masked(patch.changed, WINDOW_BYTES as usize)];
        let (old, new) = (*place, patch.edit.byte(at, *place, patch.number));
        *place = new;
        // A TCP header is whole words, so the payload starts at an even offset.
        let word = |byte: u8| u16::from_le(u16::from(byte) << (offset % 2 * 8));
        patch.sum = (patch.sum).wrapping_add(u32::from(word(new)) + u32::from(!word(old)));
        patch.changed += 1;
    }

    #[inline(always)]
    fn store(&mut self) -> Option<()> {
        let (kernel, segment, patch) = (self.kernel, self.segment, &mut *self.patch);
        let offset = segment.payload_start.wrapping_add(patch.start);
        kernel.store(offset, patch.length, &patch.window)?;
        kernel.add_to_checksum(segment.transport_offset + CHECKSUM_OFFSET, patch.sum, false)?;
        (patch.start, patch.length) = (patch.start.wrapping_add(patch.length), 0);
        if patch.edit.must_be_finished() {
            kernel.editing()?.hold_until(segment.at.now_ns);
        }
        Some(())
    }
}
