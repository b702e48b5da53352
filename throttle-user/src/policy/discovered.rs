//! The layer that `run --auto` finds on the host. It fills in what the other layers leave unsaid,
//! and never makes a policy invalid.

use ipnet::IpNet;

use super::draft::{Draft, ServiceDraft};
use super::error::quoted;
use super::limits::{MAX_PROXIES, MAX_ROUTES, MAX_SERVICES};
use super::{Direction, FoundInterface, Policy, Pool, Service, Transport};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Discovered {
    pub interfaces: Vec<FoundInterface>,
    pub passthrough_proxies: Vec<IpNet>,
    /// Each with a pool of its own, and valid by itself.
    pub services: Vec<(Service, Pool)>,
    pub warnings: Vec<String>,
}

impl Discovered {
    pub(super) fn apply(&self, draft: &mut Draft) {
        let policy = &mut draft.policy;
        policy.found_interfaces.clone_from(&self.interfaces);
        policy.discovery_warnings.clone_from(&self.warnings);
        self.add_proxies(policy);
        self.add_services(draft);
    }

    fn add_proxies(&self, policy: &mut Policy) {
        for prefix in self.passthrough_proxies.iter().map(IpNet::trunc) {
            let is_listed = policy.all_proxies().any(|listed| listed.contains(&prefix));
            if !is_listed && policy.all_proxies().count() < MAX_PROXIES {
                policy.passthrough_proxies.push(prefix);
            }
        }
        policy.passthrough_proxies.sort_unstable();
    }

    fn add_services(&self, draft: &mut Draft) {
        let configured = draft.services.len();
        let mut routes: usize = draft
            .services
            .iter()
            .map(|it| it.service.routes.len())
            .sum();
        let mut left_out = Vec::new();
        for (service, pool) in &self.services {
            if is_spoken_for(service, draft, configured) {
                continue;
            }
            if draft.services.len() >= MAX_SERVICES || routes + service.routes.len() > MAX_ROUTES {
                left_out.push(&service.name);
                continue;
            }
            routes += service.routes.len();
            draft.services.push(ServiceDraft {
                service: Service {
                    pool: String::new(),
                    ..service.clone()
                },
                own_pool: pool.clone(),
            });
        }
        if let Some(first) = left_out.first() {
            draft.policy.discovery_warnings.push(format!(
                "{} of the services found, such as {}, are not protected: the most is {MAX_SERVICES} services and {MAX_ROUTES} routes; name those that matter in the config",
                left_out.len(),
                quoted(first)
            ));
        }
    }
}

/// Whether the draft already decides about this port or name. Its first services are `configured`.
fn is_spoken_for(found: &Service, draft: &Draft, configured: usize) -> bool {
    let socket = |it: &Service| (it.direction, it.protocol.transport(), it.port);
    let is_whole_port = found.pod.is_none() && found.address.is_none();
    let mut services = draft.services.iter().map(|it| &it.service).enumerate();
    let is_taken = services.any(|(position, other)| {
        let overlaps = other.address == found.address || is_whole_port && position < configured;
        other.name == found.name || socket(other) == socket(found) && overlaps
    });
    let is_management = |&port| socket(found) == (Direction::Inbound, Transport::Tcp, port);
    is_taken
        || draft.policy.pools.iter().any(|it| it.name == found.name)
        || draft.policy.management_ports.iter().any(is_management)
}
