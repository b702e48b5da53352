//! Running, watching and changing the daemon, through the shipped binary.

mod access;
mod api;
mod blocks;
mod incidents;
mod manual;
mod metrics;
mod privacy;
mod process;
mod protection;
mod reload;
mod restart;
mod support;
mod top;
mod warnings;
mod watching;
