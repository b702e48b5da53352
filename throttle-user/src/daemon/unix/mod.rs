//! Services on Unix sockets. Their pools are steered like any other; this is the rest.
//!
//! | module | job |
//! |---|---|
//! | `watcher` | a thread that keeps the programs on each service's listener |
//! | `clients` | who connects, and the programs on the cgroups of the proxies among them |
//! | `responder` | answers the connections that the programs refuse |
//! | `dialect` | reads their requests and frames their replies, in HTTP, FastCGI or uwsgi |
//! | `gaps` | what to say where nothing can be refused |

mod clients;
mod dialect;
mod gaps;
mod responder;
mod watcher;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use anyhow::Result;
use tokio::sync::watch;

use self::responder::ReplyFormat;
use self::watcher::Watcher;
use crate::api::admission::Report;
use crate::api::unix::Socket;
use crate::kernel::Kernel;
use crate::policy::Policy;
use crate::policy::tables::admission::Ids;

/// By the service's name.
type Reports = HashMap<Arc<str>, Arc<Socket>>;

/// A service of the policy.
struct Target {
    name: Arc<str>,
    id: u16,
    path: PathBuf,
    format: ReplyFormat,
}

/// Dropping it detaches the programs, and answers those whom they had refused.
pub struct Sockets {
    watcher: Option<(mpsc::Sender<Vec<Target>>, JoinHandle<()>)>,
    reports: watch::Receiver<Reports>,
}

impl Sockets {
    /// Loads nothing until a policy has such a service.
    pub fn start(kernel: &Kernel) -> Result<Self> {
        let ((orders, inbox), (outbox, reports)) =
            (mpsc::channel(), watch::channel(Reports::new()));
        let watcher = Watcher::new(kernel)?;
        let thread = thread::Builder::new().name("unix".into());
        let thread = thread.spawn(move || watcher.run(&inbox, &outbox))?;
        Ok(Self {
            watcher: Some((orders, thread)),
            reports,
        })
    }

    /// For a policy that is in force.
    pub fn follow(&self, policy: &Policy, ids: &Ids) {
        let targets = policy.services.iter().filter_map(|service| {
            Some(Target {
                path: service.socket.clone()?,
                name: service.name.as_str().into(),
                id: ids.services.id(&service.name),
                format: ReplyFormat::new(service, policy, ids),
            })
        });
        if let Some((orders, _)) = &self.watcher {
            orders.send(targets.collect()).ok();
        }
    }

    /// Adds what was last seen of each socket to `report`.
    pub fn fill(&self, mut report: Report) -> Report {
        let reports = self.reports.borrow();
        for service in &mut report.services {
            if let Some((socket, seen)) = service.socket.as_mut().zip(reports.get(&service.name)) {
                *socket = Arc::clone(seen);
            }
        }
        report
    }
}

impl Drop for Sockets {
    fn drop(&mut self) {
        if let Some((orders, thread)) = self.watcher.take() {
            drop(orders);
            thread.join().ok();
        }
    }
}
