//! Tells the client to use no dynamic table, or that it may again, in bytes that the server can spare.

use super::cursor::Cursor;
use super::editor::Editor;
use super::edits::{Edit, MAX_EDIT_BYTES};
use super::frame::{Frame, KIND_AT, SETTING_BYTES};
use super::texts::Name;
use crate::admission::protocol::Side;

pub(super) const DEFAULT_TABLE_BYTES: u32 = 4096;

/// The identifiers of settings.
pub(super) const HEADER_TABLE_SIZE: u16 = 1;
const ENABLE_PUSH: u16 = 2;
const MAX_CONCURRENT_STREAMS: u16 = 3;
const INITIAL_WINDOW_SIZE: u16 = 4;
const MAX_FRAME_SIZE: u16 = 5;
const MAX_HEADER_LIST_SIZE: u16 = 6;

impl Editor {
    /// A setting of the server's first SETTINGS begins at `start`. The best to lose is one that
    /// states a default, and then one that only permits or advises.
    #[inline(always)]
    pub fn consider_setting(&self, cursor: &mut Cursor, start: u32, id: u16, value: u32) {
        let rank = match (id, value) {
            (ENABLE_PUSH, 0)
            | (MAX_CONCURRENT_STREAMS, 0x7fff_ffff..)
            | (INITIAL_WINDOW_SIZE, 65_535)
            | (MAX_FRAME_SIZE, 16_384) => 3,
            (MAX_FRAME_SIZE, _) => 2,
            (MAX_HEADER_LIST_SIZE, _) => 1,
            _ => 0,
        };
        if rank > cursor.spare_rank && self.is_untouched(cursor, start, SETTING_BYTES) {
            (cursor.spare_setting, cursor.spare_rank) = (start, rank);
        }
    }

    /// Gives up the best of the settings that were considered.
    #[inline(always)]
    pub fn tell_in_setting(&mut self, cursor: &mut Cursor) {
        if core::mem::take(&mut cursor.spare_rank) != 0 && !self.is_client_told {
            self.tell(cursor, Edit::of(cursor.spare_setting, Name::NO_TABLE));
        }
    }

    /// The server states a table size, whose value is at `start`.
    #[inline(always)]
    pub fn zero_table_size(&mut self, cursor: &Cursor, start: u32) {
        self.tell(cursor, Edit::of(start, Name::NO_TABLE_VALUE));
    }

    /// Tells the client the opposite of what it was told so far. That is for a server with no setting
    /// to spare, as Node is, and for a change of mind. An answer loses the `date` that ends it, and a
    /// SETTINGS frame takes that place. False if it cannot.
    #[inline(always)]
    pub fn tell_in_date(
        &mut self,
        cursor: &Cursor,
        frame: &Frame,
        date_start: u32,
        is_inserted: bool,
    ) -> bool {
        const EDITS: u32 = 3;
        let placeholder = Name::PLACEHOLDER;
        let settings = if self.is_client_told {
            Name::DEFAULT_TABLE_FRAME
        } else {
            Name::NO_TABLE_FRAME
        };
        let block_end = frame.end().wrapping_sub(settings.length());
        let left = block_end.wrapping_sub(date_start);
        let is_possible = (placeholder.length()..frame.length).contains(&left)
            && !(self.is_client_told && self.is_table_small)
            && frame.length <= MAX_EDIT_BYTES
            && !self.direction(Side::Client).is_ack_due
            && self.has_room(Side::Client, 1)
            && self.has_room(Side::Server, EDITS)
            && self.is_untouched(cursor, frame.start, frame.bytes());
        if !is_possible {
            return false;
        }
        let length = Edit::of(frame.start.wrapping_add(1), Name::FRAME_LENGTH);
        self.edit_server(length, frame.length.wrapping_sub(settings.length()) as u16);
        let text = if is_inserted {
            placeholder
        } else {
            Name::NOTHING
        };
        self.edit_server(Edit::filled(date_start, left, text, 0), 0);
        self.edit_server(Edit::of(block_end, settings), 0);
        self.direction_mut(Side::Client).is_ack_due = true;
        self.is_client_told = !self.is_client_told;
        true
    }

    /// Any one acknowledgment of settings will do: the other end then gets each of its own no sooner
    /// than it is due.
    #[inline(always)]
    pub fn hide_ack(&mut self, cursor: &Cursor, frame: &Frame) {
        if core::mem::take(&mut self.direction_mut(cursor.facts.side).is_ack_due) {
            let edit = Edit::of(frame.start.wrapping_add(KIND_AT), Name::HIDDEN_KIND);
            self.edit(cursor, edit);
        }
    }

    #[inline(always)]
    fn tell(&mut self, cursor: &Cursor, edit: Edit) {
        let is_wanted = cursor.facts.may_edit && cursor.facts.needs_headers;
        self.is_client_told = is_wanted && self.edit(cursor, edit);
    }
}
