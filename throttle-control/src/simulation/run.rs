//! The event loop, and the clients.

use std::{collections::VecDeque, time::Duration};

use fastrand::Rng;

use super::{
    Arrivals, Attempt, Kernel, Moment, Stage, Trace, Work, Workload, exponential,
    server::{Agenda, Server},
    trace::Answer,
    workload::BROADCAST_S,
};
use crate::{Cpu, Outcome, Settings, Slots, TICK, Ticket};

/// Runs a workload against a new controller. The same arguments always give the same trace.
pub fn simulate(workload: &Workload, settings: Settings) -> Trace {
    let Some(&first) = workload.stages.first() else {
        return Trace::default();
    };
    let mut random = Rng::with_seed(workload.seed);
    let mut run = Run {
        workload,
        server: Server::new(workload.discipline, first, random.fork()),
        slots: Slots::new(settings),
        unread: VecDeque::new(),
        threads_in_use: 0,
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
        match stream.arrivals {
            Arrivals::Clumps(_) => run.plan_arrival(index, stream.seconds.start),
            _ => run.agenda.push(stream.seconds.start, Event::Arrive(index)),
        }
    }
    run.agenda.push(BROADCAST_S, Event::Broadcast);
    for &stage in &workload.stages {
        run.play(stage);
    }
    run.trace
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Client {
    Once {
        retries: u32,
    },
    Looping,
    Polling,
    /// With the retries that it has left.
    OfStream(usize, u32),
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
    work: Work,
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
    slots: Slots,
    /// Requests that wait in the sockets for one of the threads.
    unread: VecDeque<usize>,
    threads_in_use: usize,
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
        self.read();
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
                self.tick();
                self.next_tick_s += TICK.as_secs_f64();
            } else {
                return;
            }
        }
    }

    fn now(&self) -> Duration {
        Duration::from_secs_f64(self.now_s)
    }

    fn tick(&mut self) {
        self.server.advance(self.now_s);
        let used = Duration::from_secs_f64(std::mem::take(&mut self.server.busy_s));
        let cpu = Cpu::new(used, self.server.workers().into());
        let cpu = (self.workload.kernel == Kernel::SeesCpu).then_some(cpu);
        let window = self.slots.close_window(self.now(), cpu);
        self.trace.moments.push(Moment {
            at_s: self.now_s,
            admitted: window.admitted(),
            refused: window.refused,
            in_flight: window.in_flight,
            decision: self.slots.decide(&window),
        });
    }

    fn handle_event(&mut self) {
        match self.agenda.pop() {
            Some(Event::Send(client)) => self.send(client),
            Some(Event::Arrive(index)) => {
                let stream = &self.workload.streams[index];
                let (Arrivals::Clumps(count) | Arrivals::Burst(count) | Arrivals::Clients(count)) =
                    stream.arrivals;
                (0..count).for_each(|_| self.send(Client::OfStream(index, stream.retries)));
                if stream.arrivals == Arrivals::Clumps(count) {
                    self.plan_arrival(index, self.now_s);
                }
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
            Client::OfStream(index, _) => {
                let stream = &streams[index];
                let path = (stream.paths > 1).then(|| self.delays.u32(..stream.paths));
                (stream.class + path.unwrap_or(0), stream.work, index)
            }
            _ => (0, Work::Usual, streams.len()),
        };
        let Some(ticket) = self.attempt(class) else {
            return self.retry(client, self.trace.attempts.len() - 1);
        };
        let index = self.requests.len();
        self.requests.push(Request {
            client,
            work,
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
        if self.workload.kernel != Kernel::Times {
            self.slots.enqueue(&ticket);
        }
        self.unread.push_back(index);
        self.read();
    }

    /// A paused server reads nothing, and only work keeps a thread.
    fn read(&mut self) {
        let is_paused = self.server.workers() == 0 && self.workload.kernel != Kernel::Times;
        while self.threads_in_use < self.workload.threads
            && !is_paused
            && let Some(index) = self.unread.pop_front()
        {
            let now = self.now();
            if let Some(ticket) = &mut self.requests[index].ticket
                && self.workload.kernel != Kernel::Times
            {
                self.slots.begin(ticket, now);
            }
            self.begin(index);
        }
    }

    fn begin(&mut self, index: usize) {
        let work = self.requests[index].work;
        self.threads_in_use += usize::from(matches!(work, Work::Usual | Work::Takes(_)));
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
        let ticket = self.slots.admit(class, self.now());
        self.trace.attempts.push(Attempt {
            class,
            sent_s: self.now_s,
            is_refused: ticket.is_none(),
            latency_s: f64::INFINITY,
            work_s: 0.0,
            is_retried: false,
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
            Some(self.slots.renew(ticket, self.now()))
        } else {
            self.polls.push(index);
            self.attempt(self.trace.attempts[request.attempt].class)
        };
        self.requests[index].ticket = ticket;
        if ticket.is_some() {
            self.plan_heartbeat(index);
        }
    }

    fn is_looping(&self, client: Client) -> bool {
        let Client::OfStream(index, _) = client else {
            return matches!(client, Client::Looping | Client::Polling);
        };
        let stream = &self.workload.streams[index];
        matches!(stream.arrivals, Arrivals::Clients(_)) && self.now_s < stream.seconds.end
    }

    fn retry(&mut self, client: Client, attempt: usize) {
        let client = match client {
            _ if self.is_looping(client) => client,
            Client::OfStream(index, retries @ 1..) => {
                self.trace.attempts[attempt].is_retried = true;
                let again = Event::Send(Client::OfStream(index, retries - 1));
                return self.agenda.push(self.now_s + 0.001, again);
            }
            Client::Once {
                retries: retries @ 1..,
            } => Client::Once {
                retries: retries - 1,
            },
            _ => return,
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
        self.threads_in_use -= 1;
        self.read();
    }

    fn answer(&mut self, index: usize) {
        let now = self.now();
        let request = &mut self.requests[index];
        let Some(ticket) = request.ticket.take() else {
            return;
        };
        self.slots.end(ticket, Outcome::Answered, now);
        if request.has_left {
            return;
        }
        let attempt = &mut self.trace.attempts[request.attempt];
        attempt.latency_s = attempt.latency_s.min(self.now_s - attempt.sent_s);
        attempt.work_s = request.work_done;
        if request.work_done > 0.0 {
            self.trace.answers.push(Answer {
                at_s: self.now_s,
                latency_s: attempt.latency_s,
                work_done: request.work_done,
            });
        }
        let client = request.client;
        if self.is_looping(client) {
            self.agenda.push(self.now_s, Event::Send(client));
        }
    }

    fn time_out(&mut self) {
        for line in 0..self.awaited.len() {
            let own = self.workload.streams.get(line).and_then(|it| it.timeout_s);
            let oldest_s = self.now_s - own.unwrap_or(self.workload.timeout_s);
            while let Some(index) = self.awaited[line].pop_front_if(|it| {
                self.trace.attempts[self.requests[*it].attempt].sent_s < oldest_s
            }) {
                self.give_up(index);
            }
        }
    }

    fn give_up(&mut self, index: usize) {
        let now = self.now();
        let request = &mut self.requests[index];
        request.has_left = true;
        let Some(mut ticket) = request.ticket.take() else {
            return;
        };
        if self.workload.hides_late_answers {
            self.slots.end(ticket, Outcome::Abandoned, now);
        } else {
            self.slots.abandon(&mut ticket, now);
            request.ticket = Some(ticket);
        }
        let (client, attempt) = (request.client, request.attempt);
        self.retry(client, attempt);
    }
}
