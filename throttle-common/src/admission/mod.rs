//! Timing and admitting requests at TC.
//!
//! The daemon writes [`rules`] and resizes [`budgets`]; the programs classify each request, charge
//! those budgets and return one verdict.

pub mod budgets;
pub mod credential;
pub mod flow;
pub mod records;
pub mod rules;
pub mod settings;
pub mod slots;
