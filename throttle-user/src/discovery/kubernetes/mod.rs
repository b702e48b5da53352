//! `--kubernetes`: the annotated pods of one node, each on its own interface.

mod annotations;
mod probes;
mod redirects;
mod watch;

use std::cmp::Reverse;
use std::collections::HashSet;

use anyhow::Result;
use tokio::sync::watch::Receiver;

use self::annotations::Protection;
use self::redirects::Redirects;
use self::watch::View;
use super::containers::Containers;
use super::{Feedback, Finder};
use crate::kernel::TopologyWatch;
use crate::policy::Discovered;

/// A pod keeps its addresses and the API server tells of the rest, so examining one is only a safeguard.
const PODS_PER_LOOK: usize = 1;

pub struct Pods {
    view: Receiver<View>,
    watch: TopologyWatch,
    containers: Containers,
    redirects: Redirects,
}

impl Pods {
    /// Returns once the node's pods are listed: a daemon that began with none would take the
    /// programs of its predecessor off them. Likewise it must know where their probes lead.
    pub async fn on_node(node: &str) -> Result<Self> {
        let mut pods = Self {
            view: watch::start(node).await?,
            watch: TopologyWatch::open()?,
            containers: Containers::new(PODS_PER_LOOK),
            redirects: Redirects::new()?,
        };
        pods.find()?;
        pods.redirects.first_answers().await;
        Ok(pods)
    }

    fn add(&mut self, name: &str, pod: &Protection, layer: &mut Discovered) {
        let warnings = pod.warnings.iter();
        (layer.warnings).extend(warnings.map(|it| format!("pod {name}: {it}")));
        if pod.services.is_empty() {
            return;
        }
        // Inside the pod, packets have their final address and port whatever the network plugin.
        let interface = self.containers.iter().find_map(|(_, container)| {
            let mut addresses = container.addresses.iter();
            let (device, _) = addresses.find(|(_, address)| pod.addresses.contains(address))?;
            Some(container.interface(name, device))
        });
        if let Some(interface) = interface {
            layer.interfaces.push(interface);
            for (service, pool) in &pod.services {
                let (mut service, port) = (service.clone(), service.port);
                // Kubelet probes the first address.
                let server = (pod.addresses[0], port).into();
                let checks = pod.checks.iter().filter(|it| it.port == port);
                let paths = checks
                    .flat_map(|it| self.redirects.paths((name.to_owned(), server, it.clone())));
                match probes::spare(&mut service, paths) {
                    Ok(()) => layer.services.push((service, pool.clone())),
                    Err(reason) => (layer.warnings)
                        .push(format!("pod {name}: {}", probes::warning(port, reason))),
                }
            }
        } else {
            layer.warnings.push(format!(
                "pod {name}: not protected, since no veth of this node leads to a process with its \
                 address; throttle needs hostPID and hostNetwork"
            ));
        }
    }

    fn find(&mut self) -> Result<Discovered> {
        self.redirects.sweep();
        let has_changed = self.watch.refresh()? | self.view.has_changed()?;
        // A copy, so that the watch never waits for a look.
        let view = self.view.borrow_and_update().clone();
        (self.containers).refresh(self.watch.topology(), has_changed)?;
        let mut layer = Discovered::default();
        // A deleted pod's status may still name an address that has gone to another.
        let (mut pods, mut taken) = (Vec::from_iter(&view.pods), HashSet::new());
        pods.sort_by_key(|(_, pod)| Reverse(&pod.claim));
        pods.retain(|(_, pod)| {
            pod.services.is_empty() || pod.addresses.iter().all(|it| taken.insert(it))
        });
        pods.sort_by_key(|(name, _)| *name);
        for (name, pod) in pods {
            self.add(name, pod, &mut layer);
        }
        let failure = view
            .failure
            .map(|it| format!("new pods are not protected: {it}"));
        layer.warnings.extend(failure);
        layer.warnings.extend(self.containers.warning());
        Ok(layer)
    }
}

impl Finder for Pods {
    fn look(&mut self, _: &Feedback) -> Result<Discovered> {
        self.find()
    }
}
