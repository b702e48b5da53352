//! What the tests and benches share. Everything here panics on failure, saying why.
//!
//! All traffic stays inside network namespaces that have no name and no route out, and that the
//! kernel removes with the process.

mod cgroup;
pub mod crowd;
mod daemon;
mod etcd;
mod fleet;
pub mod grpc;
mod host;
mod network;
pub mod packet;
mod podman;
mod process;
pub mod recipe;
mod report;
pub mod rig;
pub mod servers;
pub mod site;
mod small_disk;
mod support;
mod wire;

pub use cgroup::Cgroup;
pub use daemon::{Daemon, binary};
pub use etcd::EtcdMember;
pub use fleet::{FleetBed, GOLD_POLICY, REQUESTER, Traffic};
pub use host::Host;
pub use network::{CLIENT4, CLIENT6, Lan, SERVER4, SERVER6, Testbed, client4, client6};
pub use packet::Packet;
pub use podman::Podman;
pub use process::{Process, stderr, stdout, succeed};
pub use recipe::Recipe;
pub use report::{Report, Target, median};
pub use small_disk::SmallDisk;
pub use support::{PATIENCE, exclusive, repository, require, target_dir, wait_for, wait_until};
pub use wire::Wire;
