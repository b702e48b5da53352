//! Admission on a Unix socket. No byte of a request is seen, only what the two ends do:
//!
//! | what happens | means |
//! |---|---|
//! | the proxy connects | a request takes a slot, or is sent to the daemon's responder |
//! | bytes reach the application's end | the request waits. On a connection that was kept alive it takes a slot now, whatever the limit |
//! | the application reads | it has left the queue |
//! | bytes reach the proxy's end | it is answered |
//! | the application finds the connection closed | its client has left |
//!
//! It charges the same budgets and gives the same samples as a port, so the daemon steers both alike.

pub mod layout;

use self::layout::{Connection, Service};
use super::layout::budgets::{self, Pool, Standing};
use super::layout::classes::{USUAL_WORK_MILLI, first_class, treatment};
use super::layout::reads::Read;
use super::layout::records::{MeterKey, Reason, Sample, outcome};
use super::layout::rules::ServiceRules;

use super::memory::Maps;
use super::slots::{self, LeaseClock, Stage, Ticket};
use crate::masked;

/// A control loop that is this late refuses nothing more, even if its responder still answers.
const LATE_NS: u64 = 1_000_000_000;

/// One event on a connection to a service.
pub struct Event<'a, M> {
    maps: &'a M,
    rules: &'a ServiceRules,
    pool: &'a Pool,
    connection: &'a Connection,
    socket: u64,
    now_ns: u64,
    service: u16,
}

impl<'a, M: Maps> Event<'a, M> {
    #[inline(always)]
    pub fn new(maps: &'a M, socket: u64, connection: &'a Connection, now_ns: u64) -> Option<Self> {
        let service = connection.service.load() as u16;
        let rules = maps.service_rules(half(maps)?, service)?;
        Some(Self {
            maps,
            rules,
            pool: maps.pool(rules.pool.into())?,
            connection,
            socket,
            now_ns,
            service,
        })
    }

    /// Whether the connection may go on to the application, as all may in a dry run.
    #[inline(always)]
    pub fn connect(&self, unix: &Service, random: u64) -> Option<bool> {
        let (settings, pool) = (self.maps.settings()?, self.pool);
        let is_dry_run = self.maps.host_rules(half(self.maps)?)?.dry_run != 0;
        let is_attended = self.now_ns < unix.answers_until_ns.load()
            && self.now_ns < settings.heartbeat_ns.load().wrapping_add(LATE_NS);
        let off_at_level = u64::from(self.rules.unrouted.off_at_level);
        let mut in_flight = None;
        if is_attended && off_at_level != 0 && settings.level.load() >= off_at_level {
            pool.switched_off_cost.add(1);
            self.count_refusal(Reason::SwitchedOff, is_dry_run);
        } else {
            let ceiling = self.offer()? * u64::from(is_attended && self.needs_slot());
            in_flight = slots::enter(&pool.in_flight, ceiling);
            if in_flight.is_none() {
                pool.refused.add(1);
                self.maps.class(self.class().into())?.refused.add(1);
                self.count_refusal(Reason::Busy, is_dry_run);
            }
        }
        if in_flight.is_none() && !is_dry_run {
            return Some(false);
        }
        let in_flight = in_flight.unwrap_or_else(|| slots::force_entry(self.maps, self.claim()));
        self.take_slot(Stage::Arriving, in_flight, random);
        self.connection.is_fresh.store(1);
        self.count_admission();
        Some(true)
    }

    /// Bytes are about to reach the application.
    #[inline(always)]
    pub fn ask(&self, unix: &Service, random: u64) {
        let (connection, ticket) = (self.connection, self.ticket());
        let is_fresh = connection.is_fresh.swap(0) != 0;
        let has_lapsed = ticket.is_held() && !slots::is_live(self.maps, ticket);
        if connection.asked_ns.load() != 0 && !has_lapsed {
            return;
        }
        if !is_fresh {
            unix.kept_alive.add(1);
            self.offer();
            self.count_admission();
        }
        connection.has_left.store(0);
        connection.asked_ns.store(self.now_ns);
        if !slots::renew(self.maps, ticket, self.clock(Stage::Waiting)) {
            let in_flight = slots::force_entry(self.maps, self.claim());
            self.take_slot(Stage::Waiting, in_flight, random);
        }
    }

    /// The application has found that the proxy closed the connection. It may still do the work.
    #[inline(always)]
    pub fn abandon(&self) {
        let asked_ns = self.connection.asked_ns.load();
        if asked_ns == 0 {
            slots::release(self.maps, self.ticket());
        } else if self.connection.has_left.swap(1) == 0 {
            self.report(asked_ns, outcome::ABANDONED, 0);
            slots::renew(self.maps, self.ticket(), self.clock(Stage::Abandoned));
        }
    }

    /// The application has begun its answer, or has closed the connection without one.
    #[inline(always)]
    pub fn end(&self, outcome: u8) {
        let asked_ns = self.connection.asked_ns.swap(0);
        if asked_ns != 0 {
            let is_late = self.connection.has_left.load() != 0;
            self.report(asked_ns, outcome, u8::from(is_late) * Sample::LATE);
        }
        slots::release(self.maps, Ticket(self.connection.ticket.swap(0)));
    }

    /// Counts the demand, and gives the ceiling of its rank. No client can be told from another.
    #[inline(always)]
    fn offer(&self) -> Option<u64> {
        let rank = self.rank()?;
        rank.offered_work_milli.add(USUAL_WORK_MILLI);
        rank.offered.add_unlocked(1);
        Some(rank.ceiling.load())
    }

    /// For a request that has entered its pool.
    #[inline(never)]
    fn take_slot(&self, stage: Stage, in_flight: u64, random: u64) -> Option<()> {
        let mut ticket = Ticket(0);
        if self.needs_slot() {
            ticket = slots::take(self.maps, self.claim(), self.clock(stage), random);
        } else {
            slots::leave(self.maps, self.claim());
        }
        self.connection.ticket.store(ticket.0);
        self.connection.in_flight.store(in_flight);
        let index = Read::index(self.socket);
        (self.maps.socket_read(index)?).expect(self.socket, ticket.0 | self.claim().0);
        if ticket.is_held() {
            self.maps.slot_read(ticket.index())?.store(index.into());
        }
        Some(())
    }

    #[inline(never)]
    fn report(&self, asked_ns: u64, outcome: u8, flags: u8) -> Option<()> {
        if flags & Sample::LATE == 0 {
            self.maps.class(self.class().into())?.completed.add(1);
            if !self.pool.complete(1) {
                return None;
            }
        }
        let (ticket, read) = (
            self.ticket(),
            self.maps.socket_read(Read::index(self.socket))?,
        );
        let has_lapsed = ticket.is_held() && !slots::is_live(self.maps, ticket);
        self.maps.emit(&Sample {
            finished_ns: self.now_ns,
            latency_ns: self.now_ns.saturating_sub(asked_ns),
            read_ns: read.time_ns(self.socket).map_or(0, |it| it.max(asked_ns)),
            in_flight: self.connection.in_flight.load().min(u16::MAX.into()) as u16,
            pool: self.rules.pool,
            class: self.class(),
            outcome,
            flags: flags | (u8::from(has_lapsed) * Sample::OUTLIVED_LEASE),
            ..Sample::default()
        });
        Some(())
    }

    #[inline(never)]
    fn count_admission(&self) -> Option<()> {
        self.pool.admitted.add(1);
        self.rank()?.admitted_work_milli.add(USUAL_WORK_MILLI);
        self.maps.service(self.service)?.admitted.add(1);
        self.maps.class(self.class().into())?.admitted.add(1);
        let meter = self.maps.meter(self.meter_key())?;
        meter.requests.add(1);
        meter.cost.add(1);
        Some(())
    }

    #[inline(always)]
    fn count_refusal(&self, reason: Reason, is_dry_run: bool) -> Option<()> {
        let service = self.maps.service(self.service)?;
        if is_dry_run {
            service.would_refuse[reason as usize].add(1);
        } else {
            service.refused[reason as usize].add(1);
            self.maps.meter(self.meter_key())?.shed.add(1);
        }
        Some(())
    }

    #[inline(always)]
    fn needs_slot(&self) -> bool {
        (self.maps.class(self.class().into()))
            .is_none_or(|it| it.treatment.load() != treatment::WAITS)
    }

    #[inline(always)]
    fn rank(&self) -> Option<&budgets::Rank> {
        let rank = budgets::rank(self.rules.unrouted.priority, Standing::Quiet);
        self.pool.ranks.get(masked(rank as u32, budgets::RANKS))
    }

    /// Never strict: a close that neither end reads or writes goes unseen, so every lease must end.
    #[inline(always)]
    fn clock(&self, stage: Stage) -> LeaseClock {
        LeaseClock::new(stage, self.now_ns, false)
    }

    #[inline(always)]
    fn ticket(&self) -> Ticket {
        Ticket(self.connection.ticket.load())
    }

    #[inline(always)]
    fn claim(&self) -> Ticket {
        Ticket::claim(self.rules.pool, 0, self.class())
    }

    #[inline(always)]
    fn class(&self) -> u16 {
        first_class(self.service)
    }

    #[inline(always)]
    fn meter_key(&self) -> MeterKey {
        MeterKey {
            tenant: 0,
            service: self.service,
        }
    }
}

#[inline(always)]
fn half(maps: &impl Maps) -> Option<u32> {
    Some(maps.settings()?.generation.load() as u32 & 1)
}
