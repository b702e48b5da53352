//! The event loop, and the clients.

use std::{collections::VecDeque, time::Duration};

use fastrand::Rng;

use super::{
    Attempt, Stage, Trace, Work, Workload, exponential,
    kernel::{Kernel, Ticket},
    server::{Agenda, Server},
    trace::Answer,
    workload::BROADCAST_S,
};
use crate::control::Settings;

/// The daemon's tick.
pub const TICK: Duration = Duration::from_millis(50);

/// Runs a workload against a new controller. The same arguments always give the same trace.
pub fn simulate(workload: &Workload, settings: Settings) -> Trace {
    let Some(&first) = workload.stages.first() else {
        return Trace::default();
    };
    let mut random = Rng::with_seed(workload.seed);
    let classes = workload.streams.iter().map(|it| it.class).max();
    let mut run = Run {
        workload,
        server: Server::new(workload.discipline, first, random.fork()),
        kernel: Kernel::new(settings, classes.unwrap_or(0) + 1, workload.is_detailed),
        arrivals: random.fork(),
        delays: random,
        now_s: 0.0,
        next_tick_s: TICK.as_secs_f64(),
        agenda: Agenda::new(),
        requests: Vec::new(),
        awaited: vec![VecDeque::new(); workload.streams.len() + 1],
        polls: Vec::new(),
        trace: Trace::default(),
    };
    for (index, stream) in workload.streams.iter().enumerate() {
        run.plan_arrival(index, stream.seconds.start);
    }
    run.agenda.push(BROADCAST_S, Event::Broadcast);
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
    OfStream(usize),
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Send(Client),
    Arrive(usize),
    Answer(usize),
    Heartbeat(usize),
    Broadcast,
}

struct Request {
    client: Client,
    /// Its place in the trace.
    attempt: usize,
    /// None once the server has answered.
    ticket: Option<Ticket>,
    has_left: bool,
    /// In seconds of one worker.
    work_done: f64,
}

struct Run<'a> {
    workload: &'a Workload,
    server: Server,
    kernel: Kernel,
    /// Apart from other chance, so that every controller meets the same arrivals.
    arrivals: Rng,
    delays: Rng,
    now_s: f64,
    next_tick_s: f64,
    agenda: Agenda<Event>,
    requests: Vec<Request>,
    /// Requests that are not past their timeout: each stream's, and then the stages'.
    awaited: Vec<VecDeque<usize>>,
    /// Requests that the next broadcast answers.
    polls: Vec<usize>,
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
                self.handle_event();
            } else if self.now_s >= self.next_tick_s {
                self.time_out();
                self.trace.moments.push(self.kernel.tick(self.now_s));
                self.next_tick_s += TICK.as_secs_f64();
            } else {
                return;
            }
        }
    }

    fn handle_event(&mut self) {
        match self.agenda.pop() {
            Some(Event::Send(client)) => self.send(client),
            Some(Event::Arrive(stream)) => {
                self.send(Client::OfStream(stream));
                self.plan_arrival(stream, self.now_s);
            }
            Some(Event::Answer(index)) => self.answer(index),
            Some(Event::Heartbeat(index)) => self.beat(index),
            Some(Event::Broadcast) => {
                for index in std::mem::take(&mut self.polls) {
                    self.answer(index);
                }
                self.agenda.push(self.now_s + BROADCAST_S, Event::Broadcast);
            }
            None => {}
        }
    }

    fn plan_arrival(&mut self, index: usize, after_s: f64) {
        let stream = &self.workload.streams[index];
        let at_s = after_s + exponential(&mut self.arrivals) / stream.per_second;
        if at_s < stream.seconds.end {
            self.agenda.push(at_s, Event::Arrive(index));
        }
    }

    fn send(&mut self, client: Client) {
        let streams = &self.workload.streams;
        let (class, work, awaited) = match client {
            Client::OfStream(index) => (streams[index].class, streams[index].work, index),
            _ => (0, Work::Usual, streams.len()),
        };
        let Some(ticket) = self.attempt(class) else {
            return self.retry(client);
        };
        let index = self.requests.len();
        self.requests.push(Request {
            client,
            attempt: self.trace.attempts.len() - 1,
            ticket: Some(ticket),
            has_left: false,
            work_done: 0.0,
        });
        if client == Client::Polling {
            let at_s = self.now_s + self.workload.long_poll_s;
            return self.agenda.push(at_s, Event::Answer(index));
        }
        self.awaited[awaited].push_back(index);
        match work {
            Work::Usual => self.server.submit(self.now_s, index, None),
            Work::Takes(time) => self.server.submit(self.now_s, index, Some(time)),
            Work::Waits(time) => {
                let at_s = self.now_s + time.draw(&mut self.delays).as_secs_f64();
                self.agenda.push(at_s, Event::Answer(index));
            }
            Work::Poll => self.polls.push(index),
            Work::Events => {}
            Work::Socket => {
                self.agenda.push(self.now_s + 0.001, Event::Answer(index));
                self.plan_heartbeat(index);
            }
        }
    }

    fn attempt(&mut self, class: u32) -> Option<Ticket> {
        let ticket = self.kernel.admit(class, self.now_s);
        self.trace.attempts.push(Attempt {
            class,
            sent_s: self.now_s,
            is_refused: ticket.is_none(),
            latency_s: f64::INFINITY,
        });
        ticket
    }

    fn plan_heartbeat(&mut self, index: usize) {
        let at_s = self.now_s + 0.5 + self.delays.f64();
        self.agenda.push(at_s, Event::Heartbeat(index));
    }

    fn beat(&mut self, index: usize) {
        let request = &self.requests[index];
        if request.has_left {
            return;
        }
        let ticket = if let Some(ticket) = request.ticket {
            Some(self.kernel.renew(ticket, self.now_s))
        } else {
            self.polls.push(index);
            self.attempt(self.trace.attempts[request.attempt].class)
        };
        self.requests[index].ticket = ticket;
        if ticket.is_some() {
            self.plan_heartbeat(index);
        }
    }

    fn retry(&mut self, client: Client) {
        let client = match client {
            Client::Once { retries: 0 } | Client::OfStream(_) => return,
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
        self.requests[index].work_done = work_s;
        if self.workload.jitter_s > 0.0 {
            let delay_s = self.workload.jitter_s * exponential(&mut self.delays);
            self.agenda.push(self.now_s + delay_s, Event::Answer(index));
        } else {
            self.answer(index);
        }
    }

    fn answer(&mut self, index: usize) {
        let request = &mut self.requests[index];
        let Some(ticket) = request.ticket.take() else {
            return;
        };
        self.kernel.answer(ticket, self.now_s, request.has_left);
        if request.has_left {
            return;
        }
        let attempt = &mut self.trace.attempts[request.attempt];
        attempt.latency_s = attempt.latency_s.min(self.now_s - attempt.sent_s);
        if request.work_done > 0.0 {
            self.trace.answers.push(Answer {
                at_s: self.now_s,
                latency_s: attempt.latency_s,
                work_done: request.work_done,
            });
        }
        if let Client::Looping | Client::Polling = request.client {
            self.agenda.push(self.now_s, Event::Send(request.client));
        }
    }

    fn time_out(&mut self) {
        for line in 0..self.awaited.len() {
            let own = self.workload.streams.get(line).and_then(|it| it.timeout_s);
            let oldest_s = self.now_s - own.unwrap_or(self.workload.timeout_s);
            while let Some(index) = self.awaited[line].pop_front_if(|it| {
                self.trace.attempts[self.requests[*it].attempt].sent_s < oldest_s
            }) {
                let request = &mut self.requests[index];
                request.has_left = true;
                if let (Some(ticket), client) = (request.ticket, request.client) {
                    self.kernel.abandon(ticket, self.now_s);
                    self.retry(client);
                }
            }
        }
    }
}
