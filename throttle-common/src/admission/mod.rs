//! Timing and admitting requests at TC.
//!
//! The daemon writes [`rules`] and resizes [`budgets`]. A packet enters at [`hook`]; `track`
//! follows its connection, with [`scan`] to find requests and replies; `judge` classifies a request
//! and charges the budgets; `refuse` carries out any verdict but pass.

pub mod credential;
pub mod hook;
mod judge;
pub mod kernel;
pub mod layout;
mod refuse;
pub mod scan;
mod segment;
pub mod slots;
mod track;
mod work;
