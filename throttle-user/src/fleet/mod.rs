//! One policy and one quota over many hosts, through etcd. Limits that adapt stay on each host.
//!
//! [`Member`] is a daemon's side. [`revisions`], [`blocks`], [`roster`] and [`usage`] are what
//! operators read and write.

pub mod blocks;
mod demand;
mod etcd;
mod fingerprint;
mod keys;
mod member;
mod pace;
mod quotas;
pub mod revisions;
pub mod roster;
pub mod stored;
mod tally;
pub mod usage;

pub use etcd::Etcd;
pub use member::{Host, Member};
