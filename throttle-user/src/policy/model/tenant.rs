//! Customers, and what each is granted.

use ipnet::IpNet;

use super::values::{Priority, Rate, Secret};

/// No prefix, key or host belongs to two tenants.
#[derive(Clone, Debug, PartialEq)]
pub struct Tenant {
    pub name: String,
    pub sources: Vec<IpNet>,
    pub keys: Vec<Secret>,
    /// In lower case.
    pub hosts: Vec<String>,
    /// At least 1.
    pub weight: u32,
    pub priority: Priority,
    /// A fraction of capacity; all tenants' add up to at most 1.
    pub reserved: Option<f64>,
    pub requests: Option<Rate>,
    pub bytes: Option<Rate>,
    pub concurrency: Option<u32>,
    pub totals: Totals,
}

impl Default for Tenant {
    fn default() -> Self {
        Self {
            name: String::new(),
            sources: Vec::new(),
            keys: Vec::new(),
            hosts: Vec::new(),
            weight: 1,
            priority: Priority::default(),
            reserved: None,
            requests: None,
            bytes: None,
            concurrency: None,
            totals: Totals::default(),
        }
    }
}

/// Quotas over calendar periods in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub requests_per_day: Option<u64>,
    pub requests_per_month: Option<u64>,
    pub bytes_per_day: Option<u64>,
    pub bytes_per_month: Option<u64>,
}
