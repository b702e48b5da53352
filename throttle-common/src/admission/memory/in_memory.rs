//! A kernel in the host's memory, on which whole connections run in microseconds.
//!
//! It has one service, of id 0 in pool 0. Like Linux, it gives a removed flow's memory to the next.

extern crate std;

use core::cell::{Cell, RefCell, UnsafeCell};
use std::boxed::Box;
use std::collections::HashMap;
use std::vec::Vec;

use bytemuck::Zeroable;

use super::{Frame, Kernel, Maps, Pod, Route, Steps, Way};
use crate::admission::credential::digest;
use crate::admission::flow::{Bypass, Flow, HalfOpen, Stream};
use crate::admission::layout::budgets::{Pool, Tenant};
use crate::admission::layout::classes::Class;
use crate::admission::layout::flow::FlowKey;
use crate::admission::layout::reads::Read;
use crate::admission::layout::records::{Meter, MeterKey, Refused, Sample, Service};
use crate::admission::layout::remotes::Remote;
use crate::admission::layout::rules::{
    ClassRules, CredentialKey, Origin, OriginKey, Ports, ServiceKey, ServiceRules, TenantRules,
    port_kind, priority,
};
use crate::admission::layout::settings::{Editing, HostRules, Settings};
use crate::admission::protocol::http2::{Channel, static_index};
use crate::admission::protocol::{Declared, RouteQuery, Window};
use crate::admission::slots::{Lease, Ledger, Slot};
use crate::hash::{Key, SPREAD};
use crate::{address::Address, atomic::Word, packet::Bytes};

/// Entries that are made on first use, all zeros, and never move.
struct Sparse<K, V>(RefCell<HashMap<K, Box<UnsafeCell<V>>>>);

impl<K, V> Default for Sparse<K, V> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<K: Copy + Eq + core::hash::Hash, V: Zeroable> Sparse<K, V> {
    fn pointer(&self, key: K) -> *mut V {
        let mut entries = self.0.borrow_mut();
        let entry = entries.entry(key);
        entry.or_insert_with(|| Box::new(V::zeroed().into())).get()
    }

    fn get(&self, key: K) -> &V {
        // SAFETY: the box lives as long as `self`, and these entries change only through `Word`s.
        unsafe { &*self.pointer(key) }
    }

    fn keys(&self) -> Vec<K> {
        self.0.borrow().keys().copied().collect()
    }
}

pub struct InMemory {
    pub settings: Settings,
    pub editing: Editing,
    pub host: HostRules,
    pub rules: ServiceRules,
    pub tenant_rules: HashMap<u16, TenantRules>,
    pub origins: HashMap<Address, Origin>,
    pub now_ns: Cell<u64>,
    pub samples: RefCell<Vec<Sample>>,
    /// The packet in hand, and the copies that were sent of it.
    pub frame: RefCell<Vec<u8>>,
    pub copies: RefCell<Vec<Vec<u8>>>,
    ports: Box<Ports>,
    credentials: HashMap<u64, u32>,
    random: Cell<u64>,
    slots: Sparse<u32, Slot>,
    pools: Sparse<u32, Pool>,
    tenants: Sparse<u32, Tenant>,
    classes: Sparse<u32, Class>,
    shares: Sparse<u32, Word>,
    services: Sparse<u16, Service>,
    refused: Sparse<u32, Refused>,
    remotes: Sparse<u32, Remote>,
    meters: Sparse<MeterKey, Meter>,
    new_sockets: Sparse<u32, Word>,
    reads: Sparse<u32, Read>,
    slot_reads: Sparse<u32, Word>,
    bypasses: Sparse<u32, Bypass>,
    half_open: Sparse<u32, HalfOpen>,
    streams: Sparse<u32, Stream>,
    channels: Sparse<u64, Channel>,
    flow_memory: Sparse<usize, Flow>,
    flows: RefCell<HashMap<FlowKey, usize>>,
}

impl InMemory {
    /// The daemon's heartbeat never lapses.
    pub fn serving(port: u16, protocol: Declared) -> Self {
        let class = ClassRules {
            cost: 1,
            priority: priority::NORMAL,
            ..ClassRules::default()
        };
        let mut ports = Box::new(Ports::zeroed());
        ports.0[usize::from(port)] = port_kind::INBOUND_TCP;
        Self {
            settings: Settings {
                heartbeat_ns: Word::new(u64::MAX / 2),
                ..Settings::default()
            },
            editing: Editing::default(),
            host: HostRules {
                secret: Key([1, 2, 3, 4].map(|n| SPREAD.rotate_left(13 * n))),
                ipv4_mask: Address::mask(128),
                ipv6_mask: Address::mask(64),
                ..HostRules::default()
            },
            rules: ServiceRules {
                unrouted: class,
                unreadable: class,
                protocol: protocol as u8,
                ..ServiceRules::zeroed()
            },
            tenant_rules: HashMap::new(),
            origins: HashMap::new(),
            now_ns: Cell::new(1_000_000_000_000),
            samples: RefCell::default(),
            frame: RefCell::default(),
            copies: RefCell::default(),
            ports,
            credentials: HashMap::new(),
            random: Cell::new(1),
            slots: Sparse::default(),
            pools: Sparse::default(),
            tenants: Sparse::default(),
            classes: Sparse::default(),
            shares: Sparse::default(),
            services: Sparse::default(),
            refused: Sparse::default(),
            remotes: Sparse::default(),
            meters: Sparse::default(),
            new_sockets: Sparse::default(),
            reads: Sparse::default(),
            slot_reads: Sparse::default(),
            bypasses: Sparse::default(),
            half_open: Sparse::default(),
            streams: Sparse::default(),
            channels: Sparse::default(),
            flow_memory: Sparse::default(),
            flows: RefCell::default(),
        }
    }

    /// Makes `key`, in the header `name`, stand for a tenant without quotas.
    pub fn add_tenant(&mut self, name: &[u8], key: &[u8], tenant: u16) {
        self.rules.tenant_header = crate::padded(name);
        self.rules.tenant_header_index = static_index(name);
        (self.credentials).insert(digest(&self.host.secret, false, key), tenant.into());
    }

    pub fn the_pool(&self) -> &Pool {
        self.pools.get(0)
    }

    pub fn the_service(&self) -> &Service {
        self.services.get(0)
    }

    pub fn meter_of(&self, tenant: u16) -> &Meter {
        self.meters.get(MeterKey { tenant, service: 0 })
    }

    /// 0 is none.
    pub fn set_limit(&self, limit: u64) {
        for rank in &self.the_pool().ranks {
            rank.ceiling.store(limit);
        }
    }

    /// In the order of their slots.
    pub fn leases(&self) -> Vec<Lease> {
        let mut indexes = self.slots.keys();
        indexes.sort_unstable();
        let slots = indexes.into_iter().map(|index| self.slots.get(index));
        slots.filter_map(Slot::lease).collect()
    }

    pub fn channel_count(&self) -> usize {
        self.channels.keys().len()
    }

    pub fn flow_count(&self) -> usize {
        self.flows.borrow().len()
    }
}

impl Ledger for InMemory {
    fn slot(&self, index: u32) -> Option<&Slot> {
        Some(self.slots.get(index))
    }

    fn pool(&self, id: u32) -> Option<&Pool> {
        Some(self.pools.get(id))
    }

    fn tenant(&self, id: u32) -> Option<&Tenant> {
        Some(self.tenants.get(id))
    }

    fn class(&self, id: u32) -> Option<&Class> {
        Some(self.classes.get(id))
    }
}

impl Maps for InMemory {
    fn settings(&self) -> Option<&Settings> {
        Some(&self.settings)
    }

    fn host_rules(&self, _half: u32) -> Option<&HostRules> {
        Some(&self.host)
    }

    fn ports(&self, _half: u32) -> Option<&Ports> {
        Some(&self.ports)
    }

    fn service_id(&self, key: &ServiceKey) -> Option<&u32> {
        (key.address == Address::default()).then_some(&0)
    }

    fn service_rules(&self, _half: u32, id: u16) -> Option<&ServiceRules> {
        (id == 0).then_some(&self.rules)
    }

    fn tenant_rules(&self, _half: u32, id: u16) -> Option<&TenantRules> {
        Some(self.tenant_rules.get(&id).unwrap_or(&TenantRules::NOBODY))
    }

    fn route(&self, _query: &RouteQuery) -> Option<&ClassRules> {
        None
    }

    fn origin(&self, key: OriginKey) -> Option<&Origin> {
        self.origins.get(&bytemuck::cast(key.address))
    }

    fn credential(&self, key: &CredentialKey) -> Option<&u32> {
        self.credentials.get(&key.digest)
    }

    fn share(&self, index: u32) -> Option<&Word> {
        Some(self.shares.get(index))
    }

    fn service(&self, id: u16) -> Option<&Service> {
        Some(self.services.get(id))
    }

    fn refused(&self, index: u32) -> Option<&Refused> {
        Some(self.refused.get(index))
    }

    fn remote(&self, index: u32) -> Option<&Remote> {
        Some(self.remotes.get(index))
    }

    fn meter(&self, key: MeterKey) -> Option<&Meter> {
        Some(self.meters.get(key))
    }

    fn emit(&self, sample: &Sample) {
        self.samples.borrow_mut().push(*sample);
    }

    fn new_socket(&self, index: u32) -> Option<&Word> {
        Some(self.new_sockets.get(index))
    }

    fn socket_read(&self, index: u32) -> Option<&Read> {
        Some(self.reads.get(index))
    }

    fn slot_read(&self, index: u32) -> Option<&Word> {
        Some(self.slot_reads.get(index))
    }

    fn bypass(&self, index: u32) -> Option<&Bypass> {
        Some(self.bypasses.get(index))
    }

    fn half_open(&self, index: u32) -> Option<&HalfOpen> {
        Some(self.half_open.get(index))
    }

    fn stream(&self, index: u32) -> Option<&mut Stream> {
        // SAFETY: one packet runs at a time, and it uses one entry at a time.
        unsafe { self.streams.pointer(index).as_mut() }
    }

    fn flow(&self, key: &FlowKey) -> Option<&mut Flow> {
        let index = *self.flows.borrow().get(key)?;
        // SAFETY: as above.
        unsafe { self.flow_memory.pointer(index).as_mut() }
    }

    fn insert_flow(&self, key: &FlowKey, flow: &Flow) -> bool {
        let mut flows = self.flows.borrow_mut();
        let is_free = |index: &usize| flows.values().all(|used| used != index);
        let index = (0..=flows.len()).find(is_free);
        let Some(index) = index.filter(|_| !flows.contains_key(key)) else {
            return false;
        };
        flows.insert(*key, index);
        // SAFETY: a flow is plain data, which the kernel copies just so.
        unsafe { self.flow_memory.pointer(index).copy_from(flow, 1) };
        true
    }

    fn remove_flow(&self, key: &FlowKey) {
        let removed = self.flows.borrow_mut().remove(key);
        assert!(removed.is_some(), "a flow was removed twice");
    }

    fn channel(&self, id: u64) -> Option<&mut Channel> {
        let exists = self.channels.0.borrow().contains_key(&id);
        exists.then(|| self.make_channel(id))?
    }

    fn make_channel(&self, id: u64) -> Option<&mut Channel> {
        // SAFETY: one packet runs at a time, and only a flow's last holder removes its channel.
        unsafe { self.channels.pointer(id).as_mut() }
    }

    fn remove_channel(&self, id: u64) {
        self.channels.0.borrow_mut().remove(&id);
    }

    fn editing(&self) -> Option<&Editing> {
        Some(&self.editing)
    }

    fn is_blocked(&self, _address: &Address) -> bool {
        false
    }

    fn counts_connections(&self) -> bool {
        false
    }

    fn connection_budget(&self, _address: Address, _port: u16) -> Option<(Address, u32)> {
        None
    }

    fn connections(&self, _source: &Address) -> Option<&Word> {
        None
    }

    fn insert_connections(&self, _source: &Address, _word: u64) -> bool {
        false
    }

    fn remove_connections(&self, _source: &Address) {}
}

impl Bytes for InMemory {
    fn read<T: Pod>(&self, offset: u32) -> Option<T> {
        self.frame.borrow().read(offset)
    }
}

impl Bytes for &InMemory {
    fn read<T: Pod>(&self, offset: u32) -> Option<T> {
        InMemory::read(self, offset)
    }
}

impl Frame for InMemory {
    fn headers(&self) -> impl Bytes {
        self
    }

    fn length(&self) -> u32 {
        self.frame.borrow().len() as u32
    }

    fn ifindex(&self) -> u32 {
        1
    }

    fn is_from_socket(&self) -> bool {
        true
    }

    fn socket(&self) -> u64 {
        1
    }

    fn load(&self, offset: u32, length: u32, window: &mut Window) -> Option<()> {
        let frame = self.frame.borrow();
        let bytes = frame.get(offset as usize..)?.get(..length as usize)?;
        bytemuck::bytes_of_mut(window)[..bytes.len()].copy_from_slice(bytes);
        Some(())
    }

    fn store(&self, offset: u32, length: u32, window: &Window) -> Option<()> {
        let mut frame = self.frame.borrow_mut();
        let place = frame
            .get_mut(offset as usize..)?
            .get_mut(..length as usize)?;
        place.copy_from_slice(&bytemuck::bytes_of(window)[..length as usize]);
        Some(())
    }

    fn write<T: Pod>(&self, offset: u32, value: &T) -> Option<()> {
        let mut frame = self.frame.borrow_mut();
        let place = frame
            .get_mut(offset as usize..)?
            .get_mut(..size_of::<T>())?;
        place.copy_from_slice(bytemuck::bytes_of(value));
        Some(())
    }

    fn resize(&self, length: u32) -> Option<()> {
        self.frame.borrow_mut().resize(length as usize, 0);
        Some(())
    }

    fn grow_head(&self, length: u32) -> Option<()> {
        let zeros = core::iter::repeat_n(0, length as usize);
        self.frame.borrow_mut().splice(..0, zeros);
        Some(())
    }

    fn add_to_checksum(&self, offset: u32, sum: u32, _is_pseudo_header: bool) -> Option<()> {
        let total = u64::from(!self.read::<u16>(offset)?) + u64::from(sum);
        self.write(offset, &!((total % 0xffff) as u16))
    }

    fn send_copy(&self, _ifindex: u32, _way: Way) {
        self.copies.borrow_mut().push(self.frame.borrow().clone());
    }

    fn redirect(&self, _ifindex: u32, _way: Way) {}
}

impl Kernel for InMemory {
    fn now_ns(&self) -> u64 {
        self.now_ns.get()
    }

    fn coarse_now_ns(&self) -> u64 {
        self.now_ns()
    }

    fn random(&self) -> u64 {
        self.random.set(self.random.get() + 1);
        self.host.secret.hash(self.random.get(), 0)
    }

    fn route_to_server(&self, _key: &FlowKey) -> Route {
        Route::NotRouting
    }

    fn has_socket(&self, _key: &FlowKey) -> bool {
        true
    }

    fn repeat(&self, limit: u32, steps: &mut impl Steps) {
        let _ = (0..limit).all(|_| steps.step());
    }
}
