//! Any protocol of turns: a request is whatever the client sends before the server speaks.

use super::{Event, Protocol, Reader, Scan, Source};

pub(super) struct Plain;

impl Protocol for Plain {
    type Progress = ();

    #[inline(always)]
    fn prepare(scan: &mut Scan) {
        scan.skip_rest();
    }

    #[inline(always)]
    fn finish(scan: &mut Scan, _source: &impl Source) {
        let (reader, events) = (&mut scan.reader, &mut scan.events);
        let is_answered = reader.count == scan.peer.count;
        if scan.side == super::Side::Server {
            if !is_answered {
                reader.count = scan.peer.count;
                events.end_turn();
            }
            return;
        }
        if is_answered {
            reader.count = reader.count.wrapping_add(1);
            events.begin_turn(reader.count == 1);
            events.may_be_login = events.is_first;
        }
        events.emit(Event::Again);
        // A sender pushes the last segment of each write.
        events.emit_if(scan.is_pushed, Event::Complete);
    }

    #[inline(always)]
    fn is_at_end(_reader: &Reader) -> bool {
        true
    }
}
