//! The layer that `run --auto` finds on the host. It fills in what the other layers leave unsaid,
//! and never makes a policy invalid.

use ipnet::IpNet;

use super::draft::{Draft, ServiceDraft};
use super::error::quoted;
use super::limits::{MAX_PROXIES, MAX_ROUTES, MAX_SERVICES};
use super::{Direction, FoundInterface, LeftAlone, Policy, Pool, Service, Transport, Why};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Discovered {
    pub interfaces: Vec<FoundInterface>,
    pub passthrough_proxies: Vec<IpNet>,
    /// The first have places if there are too many. Each is valid by itself. Those whose pools are `shared` and have one name share it.
    pub services: Vec<(Service, Pool)>,
    pub left_alone: Vec<LeftAlone>,
    pub warnings: Vec<String>,
}

impl Discovered {
    pub(super) fn apply(&self, draft: &mut Draft) {
        let policy = &mut draft.policy;
        policy.found_interfaces.clone_from(&self.interfaces);
        policy.discovery_warnings.clone_from(&self.warnings);
        policy.left_alone.clone_from(&self.left_alone);
        self.add_proxies(policy);
        self.add_services(draft);
        // The config may name a port that would have been left alone.
        let named = || {
            draft
                .services
                .iter()
                .map(|it| &it.service)
                .filter(|it| !it.is_found)
        };
        (draft.policy.left_alone).retain(|left| named().all(|it| !is_on_port(it, left.port)));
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
        let configured = (draft.services.len(), draft.policy.pools.len());
        let mut routes: usize = draft
            .services
            .iter()
            .map(|it| it.service.routes.len())
            .sum();
        let mut left_out = Vec::new();
        for (service, pool) in &self.services {
            if is_spoken_for(service, pool, draft, configured) {
                continue;
            }
            let policy = &mut draft.policy;
            let left = |why| LeftAlone::new(service.name.clone(), service.port, why);
            if (policy.management_ports.iter()).any(|port| is_on_port(service, *port)) {
                policy.left_alone.push(left(Why::Management));
                continue;
            }
            if draft.services.len() >= MAX_SERVICES || routes + service.routes.len() > MAX_ROUTES {
                policy.left_alone.push(left(Why::NoRoom));
                left_out.push(&service.name);
                continue;
            }
            routes += service.routes.len();
            let pools = &mut draft.policy.pools;
            if pool.shared && pools.iter().all(|it| it.name != pool.name) {
                pools.push(pool.clone());
            }
            draft.services.push(ServiceDraft {
                service: Service {
                    pool: if pool.shared {
                        pool.name.clone()
                    } else {
                        String::new()
                    },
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

/// The config may name it by a link, as Debian's `php-fpm.sock` is one.
fn is_same_socket(one: &Service, other: &Service) -> bool {
    let file = |it: &Service| it.socket.as_ref()?.canonicalize().ok();
    one.socket == other.socket || file(one).is_some_and(|it| Some(it) == file(other))
}

/// Whether the draft already decides about this port or these names. Its first `services` and
/// `pools` are the config's.
fn is_spoken_for(
    found: &Service,
    pool: &Pool,
    draft: &Draft,
    (services, pools): (usize, usize),
) -> bool {
    let port = |it: &Service| (it.direction, Transport::of(it.protocol), it.port);
    let mut others = draft.services.iter().map(|it| &it.service).enumerate();
    let has_rival = others.any(|(position, other)| {
        let is_whole_port = found.address.is_none() || other.address.is_none();
        let is_overridden = position < services && found.pod.is_none() && is_whole_port;
        let overlaps = is_overridden || other.address == found.address;
        let has_pools_name = pool.shared && other.pool.is_empty() && other.name == pool.name;
        other.name == found.name
            || has_pools_name
            || port(other) == port(found) && overlaps && is_same_socket(other, found)
    });
    // A service outside any pool has one of its own name.
    let (name, rival_pools) = if pool.shared {
        (&pool.name, &draft.policy.pools[..pools])
    } else {
        (&found.name, &draft.policy.pools[..])
    };
    has_rival || rival_pools.iter().any(|it| it.name == *name)
}

fn is_on_port(service: &Service, port: u16) -> bool {
    (
        service.direction,
        Transport::of(service.protocol),
        service.port,
    ) == (Direction::Inbound, Transport::Tcp, port)
}
