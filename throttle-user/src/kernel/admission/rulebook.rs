//! The tables of rules: filling the spare half, and publishing it.

use std::collections::HashMap;
use std::hash::Hash;
use std::io;

use anyhow::{Context, Result};
use bytemuck::{Pod, Zeroable};
use throttle_common::admission::layout::records::Service;
use throttle_common::admission::layout::rules::{
    ClassRules, CredentialKey, MAX_SERVICES, MAX_TENANTS, Origin, Ports, ServiceKey, ServiceRules,
    TenantRules,
};
use throttle_common::admission::layout::settings::{HostRules, Settings};

use super::Editing;
use crate::kernel::{Kernel, SharedArray, Table};
use crate::policy::Protocol;
use crate::policy::tables::admission::{OriginPrefix, RoutePrefix, Tables};

pub struct Rulebook {
    settings: SharedArray<Settings>,
    editing: Editing,
    counters: SharedArray<Service>,
    host: Table<u32, HostRules>,
    ports: Table<u32, Ports>,
    services: Table<u32, ServiceRules>,
    tenants: Table<u32, TenantRules>,
    service_ids: Halves<ServiceKey, u32>,
    routes: Halves<RoutePrefix, ClassRules>,
    origins: Halves<OriginPrefix, Origin>,
    credentials: Halves<CredentialKey, u32>,
}

impl Rulebook {
    pub fn open(kernel: &Kernel) -> Result<Self> {
        Ok(Self {
            settings: kernel.shared_array("ADMISSION")?,
            editing: Editing::open(kernel)?,
            counters: kernel.shared_array("SERVICES")?,
            host: kernel.table("HOST_RULES")?,
            ports: kernel.table("SERVICE_PORTS")?,
            services: kernel.table("SERVICE_RULES")?,
            tenants: kernel.table("TENANT_RULES")?,
            service_ids: Halves::open(kernel, "SERVICE_IDS", |key: &mut ServiceKey, half| {
                key.half = half.into();
            })?,
            routes: Halves::open(kernel, "ROUTES", |it: &mut RoutePrefix, half| {
                it.key.half = half.into();
            })?,
            origins: Halves::open(kernel, "ORIGINS", |it: &mut OriginPrefix, half| {
                it.key.half = half.into();
            })?,
            credentials: Halves::open(kernel, "CREDENTIALS", |key: &mut CredentialKey, half| {
                key.half = half.into();
            })?,
        })
    }

    /// Fills the spare half. The programs see none of it before [`Self::flip`].
    pub fn stage(&mut self, tables: &Tables) -> Result<()> {
        if self.removes_http2(tables) {
            // The programs will no longer see that service's connections.
            self.editing.pause();
        }
        self.fill(self.half_in_force() ^ 1, tables)
            .context("cannot write the rules of admission")
    }

    pub fn flip(&self) {
        self.settings[0].generation.add(1);
        self.editing.resume();
        // A debt run up at one reply an hour must not outlive that rate.
        self.settings[0].reply_bucket.store(0);
    }

    /// By tenant id.
    pub fn tenants_in_force(&self) -> Result<Vec<TenantRules>> {
        let half = usize::from(self.half_in_force());
        let mut rules = Vec::with_capacity(MAX_TENANTS);
        self.tenants.for_each(|index, of_tenant| {
            if index as usize / MAX_TENANTS == half {
                rules.push(of_tenant);
            }
        })?;
        Ok(rules)
    }

    /// Whether a service that has had HTTP/2 connections is missing from `tables`.
    fn removes_http2(&self, tables: &Tables) -> bool {
        let served = &self.service_ids.contents[usize::from(self.half_in_force())];
        let removed = (served.iter()).filter(|(key, _)| !tables.service_ids.contains_key(key));
        let mut counters = removed.filter_map(|(_, id)| self.counters.get((*id)? as usize));
        counters.any(|it| it.spoken.of(Protocol::Http2).load() != 0)
    }

    fn half_in_force(&self) -> u8 {
        self.settings[0].generation.load() as u8 & 1
    }

    fn fill(&mut self, half: u8, tables: &Tables) -> io::Result<()> {
        let mut ports = Ports::zeroed();
        for key in tables.service_ids.keys() {
            ports.0[usize::from(key.port)] |= key.kind as u8;
        }
        self.host.insert(&half.into(), &tables.host)?;
        self.ports.insert(&half.into(), &ports)?;
        let first = |length: usize| u32::from(half) * length as u32;
        write_by_id(&self.services, first(MAX_SERVICES), &tables.services)?;
        write_by_id(&self.tenants, first(MAX_TENANTS), &tables.tenants)?;
        self.service_ids.fill(half, &tables.service_ids)?;
        self.routes.fill(half, &tables.routes)?;
        self.origins.fill(half, &tables.origins)?;
        self.credentials.fill(half, &tables.credentials)
    }
}

fn write_by_id<V: Pod>(array: &Table<u32, V>, first: u32, rules: &[(u16, V)]) -> io::Result<()> {
    let entries = rules.iter().map(|&(id, it)| (first + u32::from(id), it));
    let (indexes, values): (Vec<_>, Vec<_>) = entries.unzip();
    array.insert_all(&indexes, &values)
}

/// A hash map or trie whose keys name their half, with a copy of each half so that a change of
/// policy writes only what differs.
struct Halves<K, V> {
    table: Table<K, V>,
    set_half: fn(&mut K, u8),
    /// Under the keys of half 0. `None` marks an entry that a failure left in doubt.
    contents: [HashMap<K, Option<V>>; 2],
}

impl<K: Pod + Eq + Hash, V: Pod + Eq> Halves<K, V> {
    fn open(kernel: &Kernel, name: &str, set_half: fn(&mut K, u8)) -> Result<Self> {
        let table: Table<K, V> = kernel.table(name)?;
        let mut contents = [HashMap::new(), HashMap::new()];
        table.for_each(|stored, value| {
            let mut key = stored;
            set_half(&mut key, 0);
            contents[usize::from(key != stored)].insert(key, Some(value));
        })?;
        Ok(Self {
            table,
            set_half,
            contents,
        })
    }

    fn fill(&mut self, half: u8, wanted: &HashMap<K, V>) -> io::Result<()> {
        let held = &mut self.contents[usize::from(half)];
        let stored = |mut key: K| {
            (self.set_half)(&mut key, half);
            key
        };
        let unwanted = held.keys().filter(|key| !wanted.contains_key(key));
        for key in unwanted.copied().collect::<Vec<_>>() {
            self.table.remove(&stored(key))?;
            held.remove(&key);
        }
        let (keys, values): (Vec<K>, Vec<V>) = (wanted.iter())
            .filter(|(key, value)| held.get(key) != Some(&Some(**value)))
            .unzip();
        let stored_keys: Vec<_> = keys.iter().copied().map(stored).collect();
        let written = self.table.insert_all(&stored_keys, &values);
        let known = values.into_iter().map(|it| written.is_ok().then_some(it));
        held.extend(keys.into_iter().zip(known));
        written
    }
}
