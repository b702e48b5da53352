//! The keys and values of the maps, which the programs and the daemon share.

pub mod budgets;
pub mod classes;
pub mod diversions;
pub mod flow;
pub mod reads;
pub mod records;
pub mod remotes;
pub mod rules;
pub mod settings;
