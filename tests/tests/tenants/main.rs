//! Whom the real binary and kernel refuse: shares, tenants, quotas, routes and levels.

mod degradation;
mod escalation;
mod hooks;
mod identity;
mod metering;
mod queue;
mod quotas;
mod routes;
mod sharing;
mod site;
mod steering;
