//! The thread that holds parked frames, and sends each back when it must leave its line.

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::{Context, Result};
use throttle_common::admission::layout::budgets::{Pool, STANDINGS};

use super::line::Line;
use crate::kernel::monotonic_ns;
use crate::kernel::queue::{Frame, Parking};

/// How soon a raised limit or an expired lease is noticed: neither wakes the thread.
const BUSY_INTERVAL: Duration = Duration::from_millis(10);

/// How often the kernel's count of parked frames is checked against the lines.
const AUDIT_INTERVAL: Duration = Duration::from_millis(100);

/// Over two thousand first flights of ten full segments. A frame beyond it is dropped, and its
/// client sends it again.
const MAX_HELD_BYTES: usize = 32 << 20;

/// So that a flood of arrivals cannot keep free slots waiting.
const FRAMES_PER_ROUND: usize = 256;

pub struct QueueWorker {
    parking: Parking,
    /// By pool id.
    lines: BTreeMap<usize, Line<Frame>>,
    held_bytes: usize,
    /// By pool id: the kernel's count less the line's length, at the last audit.
    drifts: Vec<i64>,
    next_audit_ns: u64,
}

impl QueueWorker {
    pub fn new(parking: Parking) -> Self {
        Self {
            drifts: vec![0; parking.pools().len()],
            parking,
            lines: BTreeMap::new(),
            held_bytes: 0,
            next_audit_ns: 0,
        }
    }

    /// Waits for something to happen, or for `interrupt`, and deals with it.
    pub fn round(&mut self, interrupt: BorrowedFd<'_>) -> Result<()> {
        self.parking
            .wait(interrupt, self.patience(monotonic_ns()))?;
        self.take_arrivals(FRAMES_PER_ROUND)?;
        let now_ns = monotonic_ns();
        self.send_back_due(now_ns)?;
        if now_ns >= self.next_audit_ns {
            self.audit();
            self.next_audit_ns = now_ns + AUDIT_INTERVAL.as_nanos() as u64;
        }
        Ok(())
    }

    /// Sends everything back, to be admitted or refused at once.
    pub fn close(mut self) -> Result<()> {
        self.parking.close();
        self.take_arrivals(usize::MAX)?;
        self.send_back_due(u64::MAX)
    }

    fn patience(&self, now_ns: u64) -> Duration {
        match self.lines.values().filter_map(Line::next_deadline_ns).min() {
            Some(due_ns) => Duration::from_nanos(due_ns.saturating_sub(now_ns)).min(BUSY_INTERVAL),
            None => AUDIT_INTERVAL,
        }
    }

    fn take_arrivals(&mut self, at_most: usize) -> Result<()> {
        for _ in 0..at_most {
            let Some((frame, flow)) = self.parking.receive().context("cannot read its device")?
            else {
                break;
            };
            let (pool, bytes) = (usize::from(flow.parked_pool), frame.ethernet().len());
            if self.held_bytes + bytes > MAX_HELD_BYTES {
                adjust_queued(&self.parking.pools()[pool], -1);
                continue;
            }
            self.held_bytes += bytes;
            let line = self.lines.entry(pool).or_insert_with(Line::new);
            line.join(flow.parked_rank.into(), flow.parked_until_ns, frame);
        }
        Ok(())
    }

    fn send_back_due(&mut self, now_ns: u64) -> Result<()> {
        for (id, line) in &mut self.lines {
            let pool = &self.parking.pools()[*id];
            let max_length = match pool.queue_wait_ns.load() {
                // A reload took the queue away. Those already in it may still wait their time.
                0 => usize::MAX,
                _ => pool.queue_length.load() as usize,
            };
            // The programs see a frame before the write returns, so `in_flight` is up to date.
            // Where they do not, a frame too many is parked again and keeps its place.
            let has_room = |rank: usize| match pool.ranks[rank].ceiling.load() {
                0 => true,
                ceiling => pool.in_flight.load() < ceiling,
            };
            while let Some((exit, frame)) = line.leave(now_ns, max_length, has_room) {
                log::trace!("a request leaves the queue of pool {id}: {exit:?}");
                self.held_bytes -= frame.ethernet().len();
                self.parking
                    .send_back(&frame)
                    .context("cannot write to its device")?;
                adjust_queued(pool, -1);
            }
            let worst_priority = line.worst_rank().unwrap_or(0) / STANDINGS;
            pool.queue_worst_priority.store(worst_priority as u64);
        }
        Ok(())
    }

    /// A frame can be counted and never arrive. One that is merely on its way makes a drift that
    /// does not last until the next audit.
    fn audit(&mut self) {
        for (id, (pool, last)) in self
            .parking
            .pools()
            .iter()
            .zip(&mut self.drifts)
            .enumerate()
        {
            let held = self.lines.get(&id).map_or(0, Line::len);
            let drift = pool.queued.load() as i64 - held as i64;
            let lasting = drift.clamp((*last).min(0), (*last).max(0));
            if lasting != 0 {
                adjust_queued(pool, -lasting);
            }
            *last = drift - lasting;
        }
    }
}

/// The programs only ever add, so the count cannot fall between the load and the subtraction.
fn adjust_queued(pool: &Pool, change: i64) {
    let floor = -(pool.queued.load() as i64);
    pool.queued.add(change.max(floor) as u64);
}
