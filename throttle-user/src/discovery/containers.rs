//! The network namespaces that hang off this one, and a process by which to reach each.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::processes;
use crate::kernel::{self, Namespace, Topology};
use crate::pacing::RoundRobin;
use crate::policy::FoundInterface;

/// A runtime makes the device, the process, the address and the listener one after another, and
/// only the first is announced. So for this long after it, every look is thorough.
const SETTLING_TIME: Duration = Duration::from_secs(30);
/// How many settled containers a look checks for still having their process, while no device comes
/// or goes. A container that ends takes its device along.
const CHECKED_PER_LOOK: usize = 20;

pub struct Container {
    pid: u32,
    /// Which of the topology's peers it is.
    peer: i32,
    /// The runtime makes it the container's name or id.
    pub hostname: String,
    /// Each with its device.
    pub addresses: Vec<(String, IpAddr)>,
    /// False for a namespace that `ip netns` made, say.
    pub has_own_pids: bool,
    pub is_pod: bool,
    /// Whether the last look examined it, as opposed to remembering it.
    pub is_fresh: bool,
    settles: Instant,
}

impl Container {
    fn examine(pid: u32, peer: i32, settles: Instant) -> Result<Self> {
        let process = processes::directory(pid);
        let open = |kind| Namespace::open(&process.join("ns").join(kind));
        Ok(Self {
            pid,
            peer,
            hostname: open("uts")?.hostname()?,
            addresses: open("net")?.enter(kernel::addresses)?,
            has_own_pids: has_own_pids(pid),
            is_pod: processes::is_in_pod(pid),
            is_fresh: true,
            settles,
        })
    }

    pub fn process(&self) -> PathBuf {
        processes::directory(self.pid)
    }

    /// Its traffic has passed the host's gate, or has never left the host.
    pub fn interface(&self, label: &str, device: &str) -> FoundInterface {
        FoundInterface {
            name: format!("{label}/{device}"),
            device: device.to_owned(),
            namespace: Some(network_of(self.pid)),
            has_gate: false,
        }
    }
}

/// By the id of the namespace.
pub struct Containers {
    known: BTreeMap<u64, Container>,
    search_until: Option<Instant>,
    looks: usize,
    /// How many settled containers a look examines. One costs about a millisecond.
    examined_per_look: usize,
    /// Why the last search could not examine a container.
    failure: Option<String>,
}

impl Containers {
    pub fn new(examined_per_look: usize) -> Self {
        Self {
            known: BTreeMap::new(),
            search_until: None,
            looks: 0,
            examined_per_look,
            failure: None,
        }
    }

    /// `has_changed` says that something may have come or gone.
    pub fn refresh(&mut self, topology: &Topology, has_changed: bool) -> Result<()> {
        let (now, before) = (Instant::now(), self.known.len());
        self.looks += 1;
        self.revisit(has_changed, now);
        if has_changed || self.known.len() < before {
            self.failure = None;
            self.search_until = Some(now + SETTLING_TIME);
        }
        if self.is_searching(now) && !self.knows_all(topology, now) {
            // What the first look finds has probably been there for long.
            let settles = now + SETTLING_TIME * u32::from(self.looks > 1);
            self.search(topology, settles)?;
        }
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &Container)> {
        self.known.iter().map(|(id, container)| (*id, container))
    }

    pub fn warning(&self) -> Option<String> {
        (self.failure.as_ref()).map(|cause| format!("a container is not protected: {cause}"))
    }

    /// Forgets those that have ended, and examines those that are due.
    fn revisit(&mut self, has_changed: bool, now: Instant) {
        let [examined, checked] = [self.examined_per_look, CHECKED_PER_LOOK]
            .map(|most| RoundRobin::new(self.looks, self.known.len(), most));
        let (is_searching, mut position) = (self.is_searching(now), 0);
        self.known.retain(|id, container| {
            position += 1;
            // The first look too may find one that is still being set up.
            let is_young =
                now < container.settles || is_searching && container.addresses.is_empty();
            let is_due = is_young || examined.is_turn_of(position);
            // A pid may have ended, or passed to another process.
            if (has_changed || is_due || checked.is_turn_of(position))
                && Namespace::id_at(&network_of(container.pid)) != Some(*id)
            {
                return false;
            }
            container.is_fresh = false;
            if is_due
                && let Ok(fresh) =
                    Container::examine(container.pid, container.peer, container.settles)
            {
                *container = fresh;
            }
            true
        });
    }

    fn is_searching(&self, now: Instant) -> bool {
        self.search_until.is_some_and(|end| now < end)
    }

    /// A search reads every process, so it is made only while it can find something. A young
    /// namespace may so far hold only a runtime's helper.
    fn knows_all(&self, topology: &Topology, now: Instant) -> bool {
        let certain = (self.known.values()).filter(|it| it.has_own_pids || it.settles <= now);
        let certain: HashSet<i32> = certain.map(|it| it.peer).collect();
        topology.peers().all(|peer| certain.contains(&peer))
    }

    /// Only namespaces that a device of ours leads to count: the others' traffic is not this host's.
    fn search(&mut self, topology: &Topology, settles: Instant) -> Result<()> {
        let own = Namespace::id_at("/proc/self/ns/net".as_ref());
        let mut members: HashMap<u64, Vec<u32>> = HashMap::new();
        for pid in processes::pids() {
            if let Some(id) = Namespace::id_at(&network_of(pid))
                && Some(id) != own
                && !self.known.get(&id).is_some_and(|it| it.has_own_pids)
            {
                members.entry(id).or_default().push(pid);
            }
        }
        // The container's first process lasts as long as it does; a runtime's helper does not.
        let first = |pids: &Vec<u32>| {
            *pids
                .iter()
                .find(|pid| has_own_pids(**pid))
                .unwrap_or(&pids[0])
        };
        let (pids, namespaces): (Vec<_>, Vec<_>) = (members.values().map(first))
            .filter_map(|pid| Some((pid, Namespace::open(&network_of(pid)).ok()?)))
            .unzip();
        self.failure = None;
        let peers = topology.identify(&namespaces)?;
        for ((pid, namespace), peer) in pids.into_iter().zip(&namespaces).zip(peers) {
            if let Some(peer) = peer
                && self
                    .known
                    .get(&namespace.id())
                    .is_none_or(|it| it.pid != pid)
            {
                match Container::examine(pid, peer, settles) {
                    Ok(container) => drop(self.known.insert(namespace.id(), container)),
                    // It has ended meanwhile, or is no container.
                    Err(_) if !has_own_pids(pid) => {}
                    Err(error) => self.failure = Some(format!("{error:#}")),
                }
            }
        }
        Ok(())
    }
}

fn network_of(pid: u32) -> PathBuf {
    processes::directory(pid).join("ns/net")
}

fn has_own_pids(pid: u32) -> bool {
    let ours = Namespace::id_at("/proc/self/ns/pid".as_ref());
    Namespace::id_at(&processes::directory(pid).join("ns/pid")).is_some_and(|id| Some(id) != ours)
}
