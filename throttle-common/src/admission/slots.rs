//! Leases on a pool's capacity, one for each request in flight.
//!
//! A slot's word changes only by compare-and-swap, and counters follow the swap that wins. So
//! whether the reply, a close or an expiry comes first, the slot is freed exactly once.

use bytemuck::Zeroable;

use super::layout::budgets::{Pool, Tenant};
use super::layout::classes::Class;
use crate::atomic::Word;

/// The length of the mmapped array `SLOTS`.
pub const MAX_SLOTS: usize = 1 << 16;

/// Leases until the daemon sets them: long enough that they never hide an overload.
const DEFAULT_LEASE_NS: u64 = 10_000_000_000;
const DEFAULT_SHORT_LEASE_NS: u64 = 100_000_000;

/// Slots are sought among the first 32, then the first 64, and so on, with the last tries over the
/// whole table. That keeps them dense, so a few probes find an expired one.
const NARROWEST_ZONE_BITS: u32 = 5;
const PROBES: u32 = 16;

/// While a pool is [sampling](Pool::is_sampling), one plain `GET` in so many is timed. It counts as that
/// many in flight, in its class and in its client's share.
pub const SAMPLED_ONE_IN: u64 = 32;

#[inline(always)]
pub const fn weight(is_sampled: bool) -> u64 {
    if is_sampled { SAMPLED_ONE_IN } else { 1 }
}

/// Where the budgets lie: in maps for a program, in shared memory for the daemon.
pub trait Ledger {
    fn slot(&self, index: u32) -> Option<&Slot>;
    fn pool(&self, id: u32) -> Option<&Pool>;
    fn tenant(&self, id: u32) -> Option<&Tenant>;
    fn class(&self, id: u32) -> Option<&Class>;
    /// A slot of a pool with parked requests is free.
    fn wake_queue(&self, _pool: u32) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Stage {
    /// Complete and unanswered.
    Waiting,
    /// The response has begun, and the server is making the rest.
    Responding,
    /// More of the request is to come.
    Arriving,
    /// The client has gone, but the server may not know.
    Abandoned,
    /// The reply cannot be told from other bytes, or it is the network that holds it up.
    Uncertain,
}

/// What a lease runs from, and by which rule.
#[derive(Clone, Copy, Debug)]
pub struct LeaseClock(pub u64);

impl LeaseClock {
    const STAGE: u64 = 7;
    const STRICT: u64 = 8;
    const FLAGS: u64 = Self::STAGE | Self::STRICT;

    #[inline(always)]
    pub const fn new(stage: Stage, since_ns: u64, is_strict: bool) -> Self {
        Self(since_ns & !Self::FLAGS | stage as u64 | (is_strict as u64 * Self::STRICT))
    }
}

/// Names one use of one slot, and what it is charged to. Zero is no ticket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ticket(pub u64);

impl Ticket {
    const HELD: u64 = 1 << 63;
    const SAMPLED: u64 = 1 << 52;
    const GENERATION_SHIFT: u32 = 53;
    const GENERATION_MASK: u64 = 0x3ff << Self::GENERATION_SHIFT;

    /// What to ask [`take`] for.
    #[inline(always)]
    pub const fn claim(pool: u16, tenant: u16, class: u16) -> Self {
        Self(
            (pool as u64 & 0xff) << 16
                | (tenant as u64 & 0x3fff) << 24
                | (class as u64 & 0x3fff) << 38,
        )
    }

    #[inline(always)]
    #[must_use]
    pub const fn sampled_if(self, is_sampled: bool) -> Self {
        Self(self.0 | (is_sampled as u64 * Self::SAMPLED))
    }

    /// How many requests it counts as in its pool.
    #[inline(always)]
    pub const fn weight(self) -> u64 {
        weight(self.0 & Self::SAMPLED != 0)
    }

    #[inline(always)]
    pub const fn is_held(self) -> bool {
        self.0 & Self::HELD != 0
    }

    #[inline(always)]
    pub const fn index(self) -> u32 {
        self.0 as u32 & 0xffff
    }

    #[inline(always)]
    pub const fn pool(self) -> u32 {
        (self.0 >> 16) as u32 & 0xff
    }

    #[inline(always)]
    pub const fn tenant(self) -> u32 {
        (self.0 >> 24) as u32 & 0x3fff
    }

    /// An index into `CLASSES`.
    #[inline(always)]
    pub const fn class(self) -> u16 {
        (self.0 >> 38) as u16 & 0x3fff
    }
}

#[derive(Debug, Default, Zeroable)]
#[repr(C)]
pub struct Slot {
    ticket: Word,
    clock: Word,
}

/// A held slot, as it was at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Lease {
    pub ticket: Ticket,
    clock: u64,
}

impl Slot {
    #[inline(always)]
    pub fn lease(&self) -> Option<Lease> {
        let ticket = Ticket(self.ticket.load());
        ticket.is_held().then(|| Lease {
            ticket,
            clock: self.clock.load(),
        })
    }
}

impl Lease {
    #[inline(always)]
    pub fn stage(&self) -> Stage {
        match self.clock & LeaseClock::STAGE {
            0 => Stage::Waiting,
            1 => Stage::Responding,
            2 => Stage::Arriving,
            3 => Stage::Abandoned,
            _ => Stage::Uncertain,
        }
    }

    /// Whether its client waits for nothing but the server.
    #[inline(always)]
    pub fn is_waiting(&self) -> bool {
        self.clock & LeaseClock::STAGE <= Stage::Responding as u64
    }

    /// Whether it is to be held for as long as the server has the request.
    #[inline(always)]
    pub fn is_strict(&self) -> bool {
        self.clock & LeaseClock::STRICT != 0
    }

    /// From the request's last byte while it [waits](Self::is_waiting), and otherwise from when its
    /// stage began.
    #[inline(always)]
    pub fn age_ns(&self, now_ns: u64) -> u64 {
        now_ns.saturating_sub(self.clock & !LeaseClock::FLAGS)
    }

    #[inline(always)]
    pub fn is_expired(&self, ledger: &impl Ledger, now_ns: u64) -> bool {
        self.length_ns(ledger)
            .is_some_and(|length_ns| self.age_ns(now_ns) > length_ns)
    }

    #[inline(always)]
    fn length_ns(&self, ledger: &impl Ledger) -> Option<u64> {
        let pool = ledger.pool(self.ticket.pool())?;
        let set_ns = match (self.is_waiting(), self.is_strict()) {
            (true, true) => return None,
            (true, false) => ledger.class(self.ticket.class().into())?.lease_ns.load(),
            (false, true) if self.stage() != Stage::Uncertain => DEFAULT_LEASE_NS,
            _ if self.stage() == Stage::Abandoned => pool.abandoned_lease_ns.load(),
            _ => 0,
        };
        Some(match set_ns {
            0 => lease_ns(pool, self.is_waiting()),
            _ => set_ns,
        })
    }
}

#[inline(always)]
pub fn lease_ns(pool: &Pool, is_waiting: bool) -> u64 {
    let (set_ns, default_ns) = if is_waiting {
        (pool.lease_ns.load(), DEFAULT_LEASE_NS)
    } else {
        (pool.short_lease_ns.load(), DEFAULT_SHORT_LEASE_NS)
    };
    if set_ns == 0 { default_ns } else { set_ns }
}

/// Counts one more in `in_flight` unless that would pass `ceiling` (0 is open); gives the new count.
#[inline(always)]
pub fn enter(in_flight: &Word, ceiling: u64) -> Option<u64> {
    if ceiling != 0 && in_flight.load() >= ceiling {
        return None;
    }
    let before = in_flight.add(1);
    if ceiling != 0 && before >= ceiling {
        in_flight.sub(1);
        return None;
    }
    Some(before.wrapping_add(1))
}

/// Enters the claim's pool and tenant whatever their limits; gives the pool's new count.
#[inline(never)]
pub fn force_entry(ledger: &impl Ledger, claim: Ticket) -> u64 {
    if claim.tenant() != 0
        && let Some(tenant) = ledger.tenant(claim.tenant())
    {
        tenant.in_flight.add(1);
    }
    let pool = ledger.pool(claim.pool());
    pool.map_or(0, |pool| pool.in_flight.add(claim.weight()).wrapping_add(1))
}

/// Finds a slot for a request that has [entered](enter) its pool and its tenant. If the table is
/// full the request leaves them again, and gets no ticket.
#[inline(always)]
pub fn take(ledger: &impl Ledger, claim: Ticket, clock: LeaseClock, random: u64) -> Ticket {
    for probe in 0..PROBES {
        let index = probe_index(random, probe);
        let Some(slot) = ledger.slot(index) else {
            break;
        };
        let free = slot.ticket.load();
        if Ticket(free).is_held() {
            continue;
        }
        // Before the swap, or a sweep could read the time of its last use. A rival that loses the
        // swap may overwrite it, with a time just as fresh.
        slot.clock.store(clock.0);
        let generation = free.wrapping_add(1 << Ticket::GENERATION_SHIFT) & Ticket::GENERATION_MASK;
        let ticket = Ticket::HELD | generation | claim.0 | u64::from(index);
        if slot.ticket.compare_exchange(free, ticket).is_ok() {
            return Ticket(ticket);
        }
    }
    leave(ledger, claim);
    Ticket(0)
}

#[inline(always)]
pub fn is_live(ledger: &impl Ledger, ticket: Ticket) -> bool {
    let slot = ledger.slot(ticket.index());
    ticket.is_held() && slot.is_some_and(|slot| slot.ticket.load() == ticket.0)
}

/// Begins the lease anew; false if the ticket has been freed.
#[inline(never)]
pub fn renew(ledger: &impl Ledger, ticket: Ticket, clock: LeaseClock) -> bool {
    match ledger.slot(ticket.index()) {
        Some(slot) if ticket.is_held() && slot.ticket.load() == ticket.0 => {
            slot.clock.store(clock.0);
            true
        }
        _ => false,
    }
}

/// Frees the slot; false if it was freed before.
#[inline(never)]
pub fn release(ledger: &impl Ledger, ticket: Ticket) -> bool {
    let is_ours = ticket.is_held()
        && ledger.slot(ticket.index()).is_some_and(|slot| {
            let free = ticket.0 & !Ticket::HELD;
            slot.ticket.compare_exchange(ticket.0, free).is_ok()
        });
    if is_ours {
        leave(ledger, ticket);
    }
    is_ours
}

/// Keeps the slot for its pool alone. Gives its new ticket, unless it has been freed.
#[inline(always)]
pub fn leave_tenant(ledger: &impl Ledger, ticket: Ticket) -> Option<Ticket> {
    let rest = ticket.0 & !Ticket::claim(0, u16::MAX, 0).0;
    let slot = ledger.slot(ticket.index())?;
    slot.ticket.compare_exchange(ticket.0, rest).ok()?;
    ledger.tenant(ticket.tenant())?.in_flight.sub(1);
    Some(Ticket(rest))
}

/// Frees one slot if its lease has run out. The daemon sweeps them all each tick; while it is down,
/// refusals do this at random so that stale leases cannot shut clients out.
#[inline(never)]
pub fn expire_any(ledger: &impl Ledger, now_ns: u64, random: u64) -> bool {
    let probe = (random >> 60) as u32;
    // Half of the tries go to the narrowest zones, where a small limit's slots are.
    let probe = if random >> 59 & 1 == 0 {
        probe & 1
    } else {
        probe
    };
    let Some(lease) = ledger
        .slot(probe_index(random, probe))
        .and_then(Slot::lease)
    else {
        return false;
    };
    lease.is_expired(ledger, now_ns) && release(ledger, lease.ticket)
}

#[inline(always)]
fn probe_index(random: u64, probe: u32) -> u32 {
    let zone = (1_u32 << (NARROWEST_ZONE_BITS + probe)) - 1;
    (random >> (3 * probe)) as u32 & zone & (MAX_SLOTS as u32 - 1)
}

/// Undoes [`enter`] for the ticket's pool and tenant.
#[inline(always)]
pub fn leave(ledger: &impl Ledger, ticket: Ticket) {
    if ticket.tenant() != 0
        && let Some(tenant) = ledger.tenant(ticket.tenant())
    {
        tenant.in_flight.sub(1);
    }
    if let Some(pool) = ledger.pool(ticket.pool()) {
        pool.in_flight.sub(ticket.weight());
        if pool.queued.load() != 0 {
            ledger.wake_queue(ticket.pool());
        }
    }
}
