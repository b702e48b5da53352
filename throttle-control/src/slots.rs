//! Admission inside one process: what the kernel does for the daemon.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    ClassCounts, ClassDecision, Controller, Cpu, Decision, Outcome, Pending, Sample, Settings,
    Treatment, Window,
};

/// Balancers that check in step send a few seconds' worth of cheap requests at once.
pub const SPARED_BURST: Duration = Duration::from_secs(2);

/// A request that lies unread is in the server's queue, whoever has overtaken it. It keeps its slot
/// for at least this long.
pub const UNREAD_LEASE: Duration = Duration::from_secs(10);

/// A [`Controller`], and the requests that it has admitted. Times are on any monotonic clock.
#[derive(Debug)]
pub struct Slots {
    controller: Controller,
    decision: Decision,
    classes: BTreeMap<u32, (ClassDecision, ClassCounts)>,
    /// By the id of the ticket.
    held: BTreeMap<u64, Slot>,
    next_id: u64,
    spared_until: Duration,
    /// Each with the time at which it ended, in `ago`.
    samples: Vec<Sample>,
}

/// An admitted request.
#[derive(Clone, Copy, Debug)]
#[must_use = "a request keeps its slot until it is ended, or its lease runs out"]
pub struct Ticket {
    id: u64,
    class: u32,
    asked: Duration,
    in_flight: u32,
    took_slot: bool,
    unread: Option<Duration>,
    has_left: bool,
}

#[derive(Clone, Copy, Debug)]
struct Slot {
    class: u32,
    since: Duration,
    is_unread: bool,
    has_left: bool,
}

impl Slots {
    /// With no limit until the controller finds one.
    pub fn new(settings: Settings) -> Self {
        let controller = Controller::new(settings);
        Self {
            decision: controller.decision(),
            controller,
            classes: BTreeMap::new(),
            held: BTreeMap::new(),
            next_id: 0,
            spared_until: Duration::ZERO,
            samples: Vec::new(),
        }
    }

    /// `None` if the request is to be refused.
    pub fn admit(&mut self, class: u32, now: Duration) -> Option<Ticket> {
        let has_room = self.decision.limit.is_none_or(|it| self.in_flight() < it);
        let is_admitted = match self.class(class).0.treatment {
            Treatment::Queues => has_room,
            Treatment::Waits => true,
            Treatment::Cheap => has_room || self.spare(now),
        };
        let counts = &mut self.class(class).1;
        counts.admitted += u64::from(is_admitted);
        counts.refused += u64::from(!is_admitted);
        is_admitted.then(|| self.take_slot(class, now))
    }

    /// Optional: the request waits for a worker, until [`Self::begin`].
    pub fn enqueue(&mut self, ticket: &Ticket) {
        (self.held.entry(ticket.id)).and_modify(|it| it.is_unread = true);
    }

    /// Optional: a worker has taken the request up. The queue is then measured, and not inferred.
    pub fn begin(&mut self, ticket: &mut Ticket, now: Duration) {
        ticket.unread = Some(now.saturating_sub(ticket.asked));
        (self.held.entry(ticket.id)).and_modify(|it| it.is_unread = false);
    }

    /// Optional: the client has left, but the server goes on until [`Self::end`].
    pub fn abandon(&mut self, ticket: &mut Ticket, now: Duration) {
        self.sample(ticket, Outcome::Abandoned, now);
        ticket.has_left = true;
        (self.held.entry(ticket.id)).and_modify(|it| (it.since, it.has_left) = (now, true));
    }

    /// The server is done with the request.
    pub fn end(&mut self, ticket: Ticket, outcome: Outcome, now: Duration) {
        self.sample(&ticket, outcome, now);
        self.held.remove(&ticket.id);
    }

    /// Call it every [`TICK`](crate::TICK), with the server's processor time in that while if it is known.
    pub fn tick(&mut self, now: Duration, cpu: Option<Cpu>) -> Decision {
        let window = self.close_window(now, cpu);
        self.decide(&window)
    }

    /// For the decisions by class.
    pub fn controller(&self) -> &Controller {
        &self.controller
    }

    /// More bytes of an admitted request start its clock again, whatever the limit.
    pub(crate) fn renew(&mut self, ticket: Ticket, now: Duration) -> Ticket {
        self.held.remove(&ticket.id);
        self.take_slot(ticket.class, now)
    }

    pub(crate) fn close_window(&mut self, now: Duration, cpu: Option<Cpu>) -> Window {
        let (decision, classes) = (&self.decision, &self.classes);
        self.held.retain(|_, slot| {
            let own = classes.get(&slot.class).and_then(|it| it.0.lease);
            let lease = if slot.has_left {
                decision.abandoned_lease
            } else {
                own.unwrap_or(decision.lease)
            };
            let is_queued = slot.is_unread && !slot.has_left;
            now.saturating_sub(slot.since)
                <= lease.max(if is_queued {
                    UNREAD_LEASE
                } else {
                    Duration::ZERO
                })
        });
        let pending = self.held.values().map(|it| Pending {
            class: it.class,
            age: now.saturating_sub(it.since),
            is_unread: it.is_unread,
        });
        let mut samples = std::mem::take(&mut self.samples);
        for sample in &mut samples {
            sample.ago = now.saturating_sub(sample.ago);
        }
        let counts = (self.classes.iter_mut())
            .map(|(&class, it)| std::mem::replace(&mut it.1, ClassCounts::new(class, [0; 3])));
        let classes: Vec<_> = counts
            .filter(|it| it.admitted + it.refused + it.completed > 0)
            .collect();
        Window {
            refused_surplus: 0,
            now,
            in_flight: self.held.len() as u32,
            refused: classes.iter().map(|it| it.refused).sum(),
            classes,
            samples,
            pending: pending.collect(),
            cpu,
            retry_after: None,
        }
    }

    pub(crate) fn decide(&mut self, window: &Window) -> Decision {
        self.decision = self.controller.update(window);
        for (&class, (decision, _)) in &mut self.classes {
            *decision = self.controller.class(class);
        }
        self.decision
    }

    fn in_flight(&self) -> u32 {
        self.held.len() as u32
    }

    fn class(&mut self, class: u32) -> &mut (ClassDecision, ClassCounts) {
        let new = || {
            (
                self.controller.class(class),
                ClassCounts::new(class, [0; 3]),
            )
        };
        self.classes.entry(class).or_insert_with(new)
    }

    fn spare(&mut self, now: Duration) -> bool {
        let interval = Duration::try_from_secs_f64(self.decision.spared_per_second.recip());
        let until = interval.map(|it| self.spared_until.max(now).saturating_add(it));
        let until = until.ok().filter(|it| *it <= now + SPARED_BURST);
        self.spared_until = until.unwrap_or(self.spared_until);
        until.is_some()
    }

    fn take_slot(&mut self, class: u32, now: Duration) -> Ticket {
        self.next_id += 1;
        let took_slot = self.class(class).0.treatment != Treatment::Waits;
        if took_slot {
            let slot = Slot {
                class,
                since: now,
                is_unread: false,
                has_left: false,
            };
            self.held.insert(self.next_id, slot);
        }
        Ticket {
            id: self.next_id,
            class,
            asked: now,
            in_flight: self.in_flight(),
            took_slot,
            unread: None,
            has_left: false,
        }
    }

    fn sample(&mut self, ticket: &Ticket, outcome: Outcome, now: Duration) {
        self.class(ticket.class).1.completed += u64::from(!ticket.has_left);
        self.samples.push(Sample {
            class: ticket.class,
            latency: now.saturating_sub(ticket.asked),
            unread: ticket.unread,
            ago: now,
            in_flight: ticket.in_flight,
            outcome,
            outlived_lease: ticket.took_slot && !self.held.contains_key(&ticket.id),
            is_late: ticket.has_left,
        });
    }
}
