//! Limits on packets by where they come from. `None` is no limit.

use std::time::Duration;

use ipnet::IpNet;

use super::service::Protocol;
use super::values::{Rate, keywords};

#[derive(Clone, Debug, PartialEq)]
pub struct PerSource {
    pub packets: Option<Rate>,
    pub bytes: Option<Rate>,
    pub new_connections: Option<Rate>,
    pub connections: Option<u32>,
    /// How long a silent connection still counts as open.
    pub connection_timeout: Duration,
    pub ipv4_prefix: u8,
    pub ipv6_prefix: u8,
}

impl Default for PerSource {
    fn default() -> Self {
        Self {
            packets: None,
            bytes: None,
            new_connections: None,
            connections: None,
            connection_timeout: Duration::from_hours(1),
            ipv4_prefix: 32,
            ipv6_prefix: 64,
        }
    }
}

/// The wider tier. When it has a rate, its prefixes are no longer than [`PerSource`]'s.
#[derive(Clone, Debug, PartialEq)]
pub struct PerNetwork {
    pub packets: Option<Rate>,
    pub bytes: Option<Rate>,
    pub new_connections: Option<Rate>,
    pub ipv4_prefix: u8,
    pub ipv6_prefix: u8,
}

impl Default for PerNetwork {
    fn default() -> Self {
        Self {
            packets: None,
            bytes: None,
            new_connections: None,
            ipv4_prefix: 24,
            ipv6_prefix: 48,
        }
    }
}

/// Rates of packets over all sources.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Aggregate {
    pub unknown_sources: Option<Rate>,
    pub new_connections: Option<Rate>,
    /// `None` leaves the gate's own cap on control traffic.
    pub control: Option<Rate>,
    pub verified: Option<Rate>,
}

keywords! {
    Transport {
        Tcp = "tcp",
        Udp = "udp",
    }
}

impl Transport {
    pub fn of(protocol: Protocol) -> Self {
        match protocol {
            Protocol::Udp => Self::Udp,
            _ => Self::Tcp,
        }
    }
}

/// Each source's rates to one port. No two rules have the same protocol and port.
#[derive(Clone, Debug, PartialEq)]
pub struct PortRule {
    pub protocol: Transport,
    pub port: u16,
    pub packets: Option<Rate>,
    pub bytes: Option<Rate>,
}

/// Replaces [`PerSource`]'s limits for some sources; `None` keeps that limit. No prefix is in two.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Override {
    pub sources: Vec<IpNet>,
    pub packets: Option<Rate>,
    pub bytes: Option<Rate>,
    pub new_connections: Option<Rate>,
    pub connections: Option<u32>,
}
