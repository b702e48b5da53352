//! Admission's maps. `throttle_common::admission` says what each holds.

use aya_ebpf::bindings::{
    BPF_F_MMAPABLE, BPF_F_NO_PREALLOC, BPF_NOEXIST, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP,
};
use aya_ebpf::btf_maps::{Array, HashMap, LpmTrie, PerCpuArray, RingBuf, lpm_trie::Key};
use aya_ebpf::macros::btf_map;
use throttle_common::admission::flow::{Bypass, Flow, HalfOpen, Stream};
use throttle_common::admission::hook::Scratch;
use throttle_common::admission::layout::budgets::{Pool, SHARE_CELLS, Tenant};
use throttle_common::admission::layout::classes::{Class, MAX_LEARNED_CLASSES};
use throttle_common::admission::layout::flow::{FlowKey, MAX_FLOWS};
use throttle_common::admission::layout::reads::{READ_CELLS, Read};
use throttle_common::admission::layout::records::{
    MAX_METERS, Meter, MeterKey, REFUSED_ENTRIES, Refused, SAMPLE_RING_BYTES, Sample, Service,
    WAKE_RING_BYTES,
};
use throttle_common::admission::layout::remotes::{MAX_REMOTES, Remote};
use throttle_common::admission::layout::rules::{
    CREDENTIAL_ENTRIES, ClassRules, CredentialKey, MAX_POOLS, MAX_SERVICES, MAX_TENANTS,
    ORIGIN_ENTRIES, Origin, OriginKey, Ports, ROUTE_ENTRIES, RouteKey, ServiceKey, ServiceRules,
    TenantRules,
};
use throttle_common::admission::layout::settings::{Editing, HostRules, Settings};
use throttle_common::admission::memory::{
    BYPASS_CELLS, HALF_OPEN_CELLS, MAX_STREAMS, Maps, NEW_SOCKET_CELLS, Way,
};
use throttle_common::admission::protocol::RouteQuery;
use throttle_common::admission::protocol::http2::{Channel, MAX_CHANNELS};
use throttle_common::admission::slots::{Ledger, MAX_SLOTS, Slot};
use throttle_common::{address::Address, atomic::Word};

use super::Run;
use crate::gate;

const SHARED: usize = BPF_F_MMAPABLE as usize;
const SPARSE: usize = BPF_F_NO_PREALLOC as usize;

#[btf_map]
static ADMISSION: Array<Settings, 1, SHARED> = Array::new();
#[btf_map]
static HOST_RULES: Array<HostRules, 2, SHARED> = Array::new();
#[btf_map]
static SERVICE_PORTS: Array<Ports, 2, SHARED> = Array::new();
#[btf_map]
static SERVICE_IDS: HashMap<ServiceKey, u32, { 2 * MAX_SERVICES }> = HashMap::new();
#[btf_map]
static SERVICE_RULES: Array<ServiceRules, { 2 * MAX_SERVICES }, SHARED> = Array::new();
#[btf_map]
static TENANT_RULES: Array<TenantRules, { 2 * MAX_TENANTS }, SHARED> = Array::new();
#[btf_map]
static ROUTES: LpmTrie<RouteKey, ClassRules, ROUTE_ENTRIES> = LpmTrie::new();
#[btf_map]
static ORIGINS: LpmTrie<OriginKey, Origin, ORIGIN_ENTRIES> = LpmTrie::new();
#[btf_map]
static CREDENTIALS: HashMap<CredentialKey, u32, CREDENTIAL_ENTRIES, SPARSE> = HashMap::new();

#[btf_map]
static POOLS: Array<Pool, MAX_POOLS, SHARED> = Array::new();
#[btf_map]
static TENANTS: Array<Tenant, MAX_TENANTS, SHARED> = Array::new();
#[btf_map]
static CLASSES: Array<Class, MAX_LEARNED_CLASSES, SHARED> = Array::new();
#[btf_map]
static SHARES: Array<Word, SHARE_CELLS, SHARED> = Array::new();
#[btf_map]
static SLOTS: Array<Slot, MAX_SLOTS, SHARED> = Array::new();
#[btf_map]
static REMOTES: Array<Remote, MAX_REMOTES, SHARED> = Array::new();

#[btf_map]
static SERVICES: Array<Service, { MAX_SERVICES + 1 }, SHARED> = Array::new();
#[btf_map]
static METERS: HashMap<MeterKey, Meter, MAX_METERS, SPARSE> = HashMap::new();
#[btf_map]
static REFUSED: Array<Refused, REFUSED_ENTRIES, SHARED> = Array::new();
#[btf_map]
static SAMPLES: RingBuf<Sample, SAMPLE_RING_BYTES> = RingBuf::new();
#[btf_map]
static QUEUE_WAKES: RingBuf<u32, WAKE_RING_BYTES> = RingBuf::new();

#[btf_map]
static NEW_SOCKETS: Array<Word, NEW_SOCKET_CELLS> = Array::new();
#[btf_map]
pub static READS: Array<Read, READ_CELLS, SHARED> = Array::new();
#[btf_map]
static SLOT_READS: Array<Word, MAX_SLOTS, SHARED> = Array::new();
/// By pool: the id of the cgroup that last read one of its requests.
#[btf_map]
pub static READERS: Array<Word, MAX_POOLS, SHARED> = Array::new();

/// The entries of a shared array begin at a page, so each is one cache line.
#[btf_map]
static BYPASSES: Array<Bypass, BYPASS_CELLS, SHARED> = Array::new();
#[btf_map]
static HALF_OPEN: Array<HalfOpen, HALF_OPEN_CELLS> = Array::new();
#[btf_map]
static STREAMS: Array<Stream, MAX_STREAMS> = Array::new();
#[btf_map]
static FLOWS: HashMap<FlowKey, Flow, MAX_FLOWS, SPARSE> = HashMap::new();
#[btf_map]
static CHANNELS: HashMap<u64, Channel, MAX_CHANNELS, SPARSE> = HashMap::new();
#[btf_map]
static EDITING: Array<Editing, 1, SHARED> = Array::new();
#[btf_map]
static CONNECTIONS: HashMap<Address, Word, MAX_FLOWS, SPARSE> = HashMap::new();

/// One for each way, since a reply that ingress sends runs egress before ingress is done.
#[btf_map]
static SCRATCH: PerCpuArray<Scratch, 2> = PerCpuArray::new();

#[inline(always)]
pub fn scratch(way: Way) -> Option<&'static mut Scratch> {
    // SAFETY: TC runs with bottom halves off, so nothing else on this CPU uses the entry.
    SCRATCH
        .get_ptr_mut(way as u32)
        .map(|scratch| unsafe { &mut *scratch })
}

#[inline(always)]
fn find<'a, K, V, const MAX: usize, const FLAGS: usize>(
    map: &'a HashMap<K, V, MAX, FLAGS>,
    key: &K,
) -> Option<&'a V> {
    // SAFETY: an entry's memory stays an entry of this map until the run ends, and what others
    // change in it is a `Word`.
    unsafe { map.get(key) }
}

impl Ledger for Run {
    #[inline(always)]
    fn slot(&self, index: u32) -> Option<&Slot> {
        SLOTS.get(index)
    }

    #[inline(always)]
    fn pool(&self, id: u32) -> Option<&Pool> {
        POOLS.get(id)
    }

    #[inline(always)]
    fn tenant(&self, id: u32) -> Option<&Tenant> {
        TENANTS.get(id)
    }

    #[inline(always)]
    fn class(&self, id: u32) -> Option<&Class> {
        CLASSES.get(id)
    }

    #[inline(always)]
    fn wake_queue(&self, pool: u32) {
        // A full ring holds wake-ups enough.
        let _ = QUEUE_WAKES.output(pool, BPF_RB_FORCE_WAKEUP.into());
    }
}

impl Maps for Run {
    #[inline(always)]
    fn settings(&self) -> Option<&Settings> {
        ADMISSION.get(0)
    }

    #[inline(always)]
    fn host_rules(&self, half: u32) -> Option<&HostRules> {
        HOST_RULES.get(half)
    }

    #[inline(always)]
    fn ports(&self, half: u32) -> Option<&Ports> {
        SERVICE_PORTS.get(half)
    }

    #[inline(always)]
    fn service_id(&self, key: &ServiceKey) -> Option<&u32> {
        find(&SERVICE_IDS, key)
    }

    #[inline(always)]
    fn service_rules(&self, half: u32, id: u16) -> Option<&ServiceRules> {
        if usize::from(id) >= MAX_SERVICES {
            return None;
        }
        SERVICE_RULES.get(half * MAX_SERVICES as u32 + u32::from(id))
    }

    #[inline(always)]
    fn tenant_rules(&self, half: u32, id: u16) -> Option<&TenantRules> {
        TENANT_RULES.get(half * MAX_TENANTS as u32 + u32::from(id))
    }

    #[inline(always)]
    fn route(&self, query: &RouteQuery) -> Option<&ClassRules> {
        const _: () = assert!(size_of::<RouteQuery>() == size_of::<Key<RouteKey>>());
        // SAFETY: both are a prefix length and then the key, with no padding.
        ROUTES.get(unsafe { &*(&raw const *query).cast() })
    }

    #[inline(always)]
    fn origin(&self, key: OriginKey) -> Option<&Origin> {
        ORIGINS.get(&Key::new(OriginKey::prefix_bits(128), key))
    }

    #[inline(always)]
    fn credential(&self, key: &CredentialKey) -> Option<&u32> {
        find(&CREDENTIALS, key)
    }

    #[inline(always)]
    fn share(&self, index: u32) -> Option<&Word> {
        SHARES.get(index)
    }

    #[inline(always)]
    fn service(&self, id: u16) -> Option<&Service> {
        SERVICES.get(id.into())
    }

    #[inline(always)]
    fn refused(&self, index: u32) -> Option<&Refused> {
        REFUSED.get(index)
    }

    #[inline(always)]
    fn remote(&self, index: u32) -> Option<&Remote> {
        REMOTES.get(index)
    }

    #[inline(always)]
    fn meter(&self, key: MeterKey) -> Option<&Meter> {
        find(&METERS, &key).or_else(|| {
            // If another CPU was first, its entry serves.
            let _ = METERS.insert(key, Meter::default(), BPF_NOEXIST.into());
            find(&METERS, &key)
        })
    }

    #[inline(always)]
    fn emit(&self, sample: &Sample) {
        // The daemon sees from the pool's count that samples were lost.
        let _ = SAMPLES.output(sample, BPF_RB_NO_WAKEUP.into());
    }

    #[inline(always)]
    fn new_socket(&self, index: u32) -> Option<&Word> {
        NEW_SOCKETS.get(index)
    }

    #[inline(always)]
    fn socket_read(&self, index: u32) -> Option<&Read> {
        READS.get(index)
    }

    #[inline(always)]
    fn slot_read(&self, index: u32) -> Option<&Word> {
        SLOT_READS.get(index)
    }

    #[inline(always)]
    fn bypass(&self, index: u32) -> Option<&Bypass> {
        BYPASSES.get(index)
    }

    #[inline(always)]
    fn half_open(&self, index: u32) -> Option<&HalfOpen> {
        HALF_OPEN.get(index)
    }

    #[inline(always)]
    fn stream(&self, index: u32) -> Option<&mut Stream> {
        // SAFETY: the entry lives as long as the map, and its owner's two directions take turns.
        STREAMS
            .get_ptr_mut(index)
            .map(|entry| unsafe { &mut *entry })
    }

    #[inline(always)]
    fn flow(&self, key: &FlowKey) -> Option<&mut Flow> {
        // SAFETY: as in `find`; `Flow` says how its two writers keep apart.
        FLOWS.get_ptr_mut(key).map(|flow| unsafe { &mut *flow })
    }

    #[inline(always)]
    fn insert_flow(&self, key: &FlowKey, flow: &Flow) -> bool {
        FLOWS.insert(key, flow, BPF_NOEXIST.into()).is_ok()
    }

    #[inline(always)]
    fn remove_flow(&self, key: &FlowKey) {
        // Only the last holder removes it, so it is there.
        let _ = FLOWS.remove(key);
    }

    #[inline(always)]
    fn channel(&self, id: u64) -> Option<&mut Channel> {
        // SAFETY: it lives as long as its flow is held, and has a lock.
        CHANNELS.get_ptr_mut(id).map(|it| unsafe { &mut *it })
    }

    #[inline(always)]
    fn make_channel(&self, id: u64) -> Option<&mut Channel> {
        // SAFETY: a channel is `Zeroable`.
        static EMPTY: Channel = unsafe { core::mem::zeroed() };
        // If another CPU was first, its entry serves.
        let _ = CHANNELS.insert(id, &EMPTY, BPF_NOEXIST.into());
        self.channel(id)
    }

    #[inline(always)]
    fn remove_channel(&self, id: u64) {
        // There is none if the table was full.
        let _ = CHANNELS.remove(id);
    }

    #[inline(always)]
    fn editing(&self) -> Option<&Editing> {
        EDITING.get(0)
    }

    #[inline(always)]
    fn is_blocked(&self, address: &Address) -> bool {
        gate::is_blocked(address)
    }

    #[inline(always)]
    fn counts_connections(&self) -> bool {
        gate::counts_connections()
    }

    #[inline(always)]
    fn connection_budget(&self, address: Address, port: u16) -> Option<(Address, u32)> {
        gate::connection_budget(address, port)
    }

    #[inline(always)]
    fn connections(&self, source: &Address) -> Option<&Word> {
        find(&CONNECTIONS, source)
    }

    #[inline(always)]
    fn insert_connections(&self, source: &Address, word: u64) -> bool {
        (CONNECTIONS.insert(source, Word::new(word), BPF_NOEXIST.into())).is_ok()
    }

    #[inline(always)]
    fn remove_connections(&self, source: &Address) {
        // Only the CPU that counted it down to zero removes it, so it is there.
        let _ = CONNECTIONS.remove(source);
    }
}
