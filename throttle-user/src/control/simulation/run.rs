//! The event loop: clients, slots and ticks.

use std::time::Duration;

use fastrand::Rng;

use super::{
    Moment, Stage, Trace, Workload, exponential,
    server::{Agenda, Server},
    trace::Answer,
};
use crate::control::{Controller, Decision, Outcome, Sample, Settings, Window};

/// The daemon's tick.
pub const TICK: Duration = Duration::from_millis(50);

/// Runs a workload against a new controller. The same arguments always give the same trace.
pub fn simulate(workload: &Workload, settings: Settings) -> Trace {
    let Some(&first) = workload.stages.first() else {
        return Trace::default();
    };
    let mut random = Rng::with_seed(workload.seed);
    let controller = Controller::new(settings);
    let mut run = Run {
        workload,
        server: Server::new(workload.discipline, first, random.fork()),
        arrivals: random.fork(),
        delays: random,
        decision: controller.decision(),
        controller,
        now_s: 0.0,
        next_tick_s: TICK.as_secs_f64(),
        agenda: Agenda::new(),
        requests: Vec::new(),
        oldest_leased: 0,
        oldest_awaited: 0,
        in_flight: 0,
        admitted: 0,
        refused: 0,
        samples: Vec::new(),
        trace: Trace::default(),
    };
    for &stage in &workload.stages {
        run.play(stage);
    }
    run.trace
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Client {
    Once { retries: u32 },
    Looping,
    Polling,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Send(Client),
    AnswerPoll(usize),
}

struct Request {
    client: Client,
    sent_s: f64,
    in_flight: u32,
    holds_slot: bool,
    has_ended: bool,
}

struct Run<'a> {
    workload: &'a Workload,
    server: Server,
    /// Apart from other chance, so that every controller meets the same arrivals.
    arrivals: Rng,
    delays: Rng,
    controller: Controller,
    decision: Decision,
    now_s: f64,
    next_tick_s: f64,
    agenda: Agenda<Event>,
    requests: Vec<Request>,
    /// The first requests that are not yet past their lease, and their timeout.
    oldest_leased: usize,
    oldest_awaited: usize,
    in_flight: u32,
    admitted: u64,
    refused: u64,
    samples: Vec<Sample>,
    trace: Trace,
}

impl Run<'_> {
    fn play(&mut self, stage: Stage) {
        let end_s = self.now_s + stage.seconds;
        let newcomer = Client::Once {
            retries: self.workload.retries,
        };
        self.server.change(self.now_s, stage);
        for (count, client) in [
            (stage.burst, newcomer),
            (stage.looping_clients, Client::Looping),
            (stage.long_polls, Client::Polling),
        ] {
            (0..count).for_each(|_| self.send(client));
        }

        let mut arrival_s = self.now_s + exponential(&mut self.arrivals) / stage.per_second;
        loop {
            let (finish_s, event_s) = (self.server.next_finish_s(), self.agenda.next_s());
            self.now_s = arrival_s
                .min(finish_s)
                .min(event_s)
                .min(self.next_tick_s)
                .min(end_s);
            if self.now_s >= arrival_s {
                self.send(newcomer);
                arrival_s += exponential(&mut self.arrivals) / stage.per_second;
            } else if self.now_s >= finish_s {
                self.finish();
            } else if self.now_s >= event_s {
                match self.agenda.pop() {
                    Some(Event::Send(client)) => self.send(client),
                    Some(Event::AnswerPoll(index)) => self.end(index, Outcome::Answered),
                    None => {}
                }
            } else if self.now_s >= self.next_tick_s {
                self.tick();
            } else {
                return;
            }
        }
    }

    fn send(&mut self, client: Client) {
        if self
            .decision
            .limit
            .is_some_and(|limit| self.in_flight >= limit)
        {
            self.refused += 1;
            return self.retry(client);
        }
        self.admitted += 1;
        self.in_flight += 1;
        let index = self.requests.len();
        self.requests.push(Request {
            client,
            sent_s: self.now_s,
            in_flight: self.in_flight,
            holds_slot: true,
            has_ended: false,
        });
        if client == Client::Polling {
            self.agenda.push(
                self.now_s + self.workload.long_poll_s,
                Event::AnswerPoll(index),
            );
        } else {
            self.server.submit(self.now_s, index);
        }
    }

    fn retry(&mut self, client: Client) {
        let client = match client {
            Client::Once { retries: 0 } => return,
            Client::Once { retries } => Client::Once {
                retries: retries - 1,
            },
            tireless => tireless,
        };
        let delay_s = self.workload.retry_delay_s * (0.5 + self.delays.f64());
        self.agenda.push(self.now_s + delay_s, Event::Send(client));
    }

    fn finish(&mut self) {
        let Some((index, work_s)) = self.server.finish(self.now_s) else {
            return;
        };
        let request = &self.requests[index];
        let latency_s = self.now_s - request.sent_s;
        if !request.has_ended {
            self.trace.answers.push(Answer {
                at_s: self.now_s,
                latency_s,
                work_done: work_s,
            });
            self.end(index, Outcome::Answered);
        }
    }

    fn end(&mut self, index: usize, outcome: Outcome) {
        let request = &mut self.requests[index];
        let latency = Duration::from_secs_f64(self.now_s - request.sent_s);
        request.has_ended = true;
        self.in_flight -= u32::from(std::mem::take(&mut request.holds_slot));
        self.samples.push(Sample {
            latency,
            in_flight: request.in_flight,
            class: 0,
            outcome,
            outlived_lease: latency > self.decision.lease,
        });
        match (outcome, request.client) {
            (Outcome::Abandoned, client) => self.retry(client),
            (_, Client::Once { .. }) => {}
            (_, tireless) => self.agenda.push(self.now_s, Event::Send(tireless)),
        }
    }

    fn sweep(&mut self) {
        while let Some(request) = self.requests.get_mut(self.oldest_leased)
            && self.now_s - request.sent_s > self.decision.lease.as_secs_f64()
        {
            self.in_flight -= u32::from(std::mem::take(&mut request.holds_slot));
            self.oldest_leased += 1;
        }
        while let Some(request) = self.requests.get(self.oldest_awaited)
            && self.now_s - request.sent_s > self.workload.timeout_s
        {
            if !request.has_ended && request.client != Client::Polling {
                self.end(self.oldest_awaited, Outcome::Abandoned);
            }
            self.oldest_awaited += 1;
        }
    }

    fn tick(&mut self) {
        self.sweep();
        let (admitted, refused) = (
            std::mem::take(&mut self.admitted),
            std::mem::take(&mut self.refused),
        );
        self.decision = self.controller.update(&Window {
            now: Duration::from_secs_f64(self.now_s),
            admitted,
            refused,
            completed: self.samples.len() as u64,
            in_flight: self.in_flight,
            waiting: self.in_flight,
            samples: &self.samples,
            retry_after: None,
        });
        self.samples.clear();
        self.next_tick_s += TICK.as_secs_f64();
        self.trace.moments.push(Moment {
            at_s: self.now_s,
            admitted,
            refused,
            in_flight: self.in_flight,
            decision: self.decision,
        });
    }
}
