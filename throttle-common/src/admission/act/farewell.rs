//! The text of the kernel's reply on an HTTP/2 connection.

use super::draft::Draft;
use super::reply::Text;
use crate::admission::memory::{Kernel, Steps};
use crate::admission::protocol::http2::{Farewell, MAX_FAREWELL_BYTES};

const _: () = assert!(size_of::<Text>() >= MAX_FAREWELL_BYTES as usize);

/// Leaves it in the draft, for the [`tombstone`](super::tombstone) to send.
#[inline(always)]
pub fn compose(kernel: &impl Kernel, farewell: &Farewell, draft: &mut Draft) {
    struct Composing<'a>(&'a Farewell, &'a mut Draft);

    impl Steps for Composing<'_> {
        #[inline(always)]
        fn step(&mut self) -> bool {
            let Self(farewell, draft) = self;
            let (at, byte) = (draft.farewell_length, farewell.byte(draft.farewell_length));
            let text: &mut [u8; size_of::<Text>()] = bytemuck::cast_mut(&mut draft.text);
            if let Some(place) =
                text.get_mut(crate::masked(at, size_of::<Text>().next_power_of_two()))
            {
                *place = byte;
            }
            draft.farewell_length = at.wrapping_add(1);
            draft.farewell_length < farewell.length()
        }
    }

    draft.text.fill(0);
    draft.farewell_length = 0;
    kernel.repeat(MAX_FAREWELL_BYTES, &mut Composing(farewell, draft));
}
