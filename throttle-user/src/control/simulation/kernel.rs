//! The kernel's part: slots, leases and samples, under a controller.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use super::Moment;
use crate::control::{
    ClassCounts, ClassDecision, Controller, Decision, Detail, Ending, Insight, Outcome, Sample,
    Settings, Treatment, Window,
};

/// The burst of the cheap classes' budget, in seconds of its rate.
const SPARED_BURST_S: f64 = 2.0;

/// An admitted request.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    id: usize,
    class: u32,
    asked_s: f64,
    in_flight: u32,
}

struct Class {
    decision: ClassDecision,
    counts: ClassCounts,
    /// Tickets in the order of admission, some of them freed.
    leases: VecDeque<Ticket>,
}

pub(super) struct Kernel {
    controller: Controller,
    is_detailed: bool,
    decision: Decision,
    insight: Insight,
    classes: Vec<Class>,
    /// By ticket.
    holds_slot: Vec<bool>,
    in_flight: u32,
    /// When the client left, for tickets that may still hold a slot.
    abandoned: HashMap<usize, f64>,
    spared_until_s: f64,
    /// Each with the time at which it ended, in `ago`.
    endings: Vec<Ending>,
}

impl Kernel {
    pub(super) fn new(settings: Settings, classes: u32, is_detailed: bool) -> Self {
        let controller = Controller::new(settings);
        let class = |class| Class {
            decision: controller.class(class),
            counts: ClassCounts {
                class,
                ..ClassCounts::default()
            },
            leases: VecDeque::new(),
        };
        Self {
            is_detailed,
            decision: controller.decision(),
            insight: controller.insight(),
            classes: (0..classes).map(class).collect(),
            controller,
            holds_slot: Vec::new(),
            in_flight: 0,
            abandoned: HashMap::new(),
            spared_until_s: 0.0,
            endings: Vec::new(),
        }
    }

    pub(super) fn admit(&mut self, class: u32, now_s: f64) -> Option<Ticket> {
        let has_room = self.decision.limit.is_none_or(|it| self.in_flight < it);
        let is_admitted = match self.classes[class as usize].decision.treatment {
            Treatment::Queues => has_room,
            Treatment::Waits => true,
            Treatment::Cheap => has_room || self.spare(now_s),
        };
        let counts = &mut self.classes[class as usize].counts;
        counts.admitted += u64::from(is_admitted);
        counts.refused += u64::from(!is_admitted);
        is_admitted.then(|| self.take_slot(class, now_s))
    }

    /// More bytes of an admitted request start its clock again, whatever the limit.
    pub(super) fn renew(&mut self, ticket: Ticket, now_s: f64) -> Ticket {
        self.free(ticket.id);
        self.take_slot(ticket.class, now_s)
    }

    pub(super) fn answer(&mut self, ticket: Ticket, now_s: f64, is_late: bool) {
        if !is_late || self.is_detailed {
            self.sample(ticket, now_s, Outcome::Answered, is_late);
        }
        self.free(ticket.id);
    }

    pub(super) fn abandon(&mut self, ticket: Ticket, now_s: f64) {
        self.sample(ticket, now_s, Outcome::Abandoned, false);
        if self.is_detailed {
            self.abandoned.insert(ticket.id, now_s);
        } else {
            self.free(ticket.id);
        }
    }

    pub(super) fn tick(&mut self, now_s: f64) -> Moment {
        self.expire(now_s);
        let now = Duration::from_secs_f64(now_s);
        (self.endings.iter_mut()).for_each(|it| it.ago = now.saturating_sub(it.ago));
        let classes: Vec<_> = self.classes.iter().map(|it| it.counts).collect();
        let window = Window {
            now,
            admitted: classes.iter().map(|it| it.admitted).sum(),
            refused: classes.iter().map(|it| it.refused).sum(),
            completed: classes.iter().map(|it| it.completed).sum(),
            in_flight: self.in_flight,
            waiting: self.in_flight,
            ..Window::default()
        };
        self.decision = if self.is_detailed {
            let (endings, classes) = (&self.endings, &classes);
            (self.controller).update_detailed(&window, &Detail { endings, classes })
        } else {
            let samples: Vec<_> = self.endings.iter().map(|it| it.sample).collect();
            let samples = &samples;
            self.controller.update(&Window { samples, ..window })
        };
        self.endings.clear();
        self.insight = self.controller.insight();
        for Class {
            decision, counts, ..
        } in &mut self.classes
        {
            (counts.admitted, counts.refused, counts.completed) = (0, 0, 0);
            if self.is_detailed {
                *decision = self.controller.class(counts.class);
            }
        }
        Moment {
            at_s: now_s,
            admitted: window.admitted,
            refused: window.refused,
            in_flight: self.in_flight,
            decision: self.decision,
            insight: self.insight,
        }
    }

    fn spare(&mut self, now_s: f64) -> bool {
        let until_s = self.spared_until_s.max(now_s) + self.insight.spared_per_second.recip();
        let has_budget = until_s - now_s <= SPARED_BURST_S;
        if has_budget {
            self.spared_until_s = until_s;
        }
        has_budget
    }

    fn take_slot(&mut self, class: u32, now_s: f64) -> Ticket {
        let state = &mut self.classes[class as usize];
        let takes_slot = state.decision.treatment != Treatment::Waits;
        self.in_flight += u32::from(takes_slot);
        let ticket = Ticket {
            id: self.holds_slot.len(),
            class,
            asked_s: now_s,
            in_flight: self.in_flight,
        };
        self.holds_slot.push(takes_slot);
        state.leases.push_back(ticket);
        ticket
    }

    fn free(&mut self, id: usize) {
        self.in_flight -= u32::from(std::mem::take(&mut self.holds_slot[id]));
    }

    fn lease_s(&self, class: usize) -> f64 {
        let lease = self.classes[class].decision.lease;
        lease.unwrap_or(self.decision.lease).as_secs_f64()
    }

    fn sample(&mut self, ticket: Ticket, now_s: f64, outcome: Outcome, is_late: bool) {
        let (class, latency_s) = (ticket.class as usize, now_s - ticket.asked_s);
        self.classes[class].counts.completed += u64::from(!is_late);
        self.endings.push(Ending {
            sample: Sample {
                latency: Duration::from_secs_f64(latency_s),
                in_flight: ticket.in_flight,
                class: ticket.class,
                outcome,
                outlived_lease: latency_s > self.lease_s(class),
            },
            ago: Duration::from_secs_f64(now_s),
            is_late,
        });
    }

    fn expire(&mut self, now_s: f64) {
        for class in 0..self.classes.len() {
            let oldest_s = now_s - self.lease_s(class);
            while let Some(ticket) = self.classes[class]
                .leases
                .pop_front_if(|it| it.asked_s < oldest_s)
            {
                self.free(ticket.id);
            }
        }
        let oldest_s = now_s - self.insight.abandoned_lease.as_secs_f64();
        self.abandoned.retain(|&id, left_s| {
            if *left_s < oldest_s {
                self.in_flight -= u32::from(std::mem::take(&mut self.holds_slot[id]));
            }
            self.holds_slot[id]
        });
    }
}
