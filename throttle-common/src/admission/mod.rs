//! Timing and admitting requests at TC.
//!
//! The daemon writes [`rules`] and resizes [`budgets`]. A packet enters at [`hook`]; `track`
//! follows its connection, with [`scan`] to find requests and replies; `judge` classifies a request
//! and charges the budgets; `refuse` carries out any verdict but pass.

pub mod budgets;
pub mod credential;
pub mod flow;
pub mod hook;
mod judge;
pub mod kernel;
pub mod records;
mod refuse;
pub mod rules;
pub mod scan;
mod segment;
pub mod settings;
pub mod slots;
mod track;
mod work;
