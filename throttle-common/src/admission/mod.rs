//! Timing and admitting requests at TC. [`hook`] takes each packet through five stages:
//!
//! | stage | module | gives |
//! |---|---|---|
//! | parse | `segment` | the headers |
//! | follow | `tcp` | what is new in the segment |
//! | read | [`protocol`], run by `reading` | events, such as the beginning of a request |
//! | judge | `judge` | whether the request may pass |
//! | act | `act` | what becomes of one that may not |
//!
//! `requests` keeps those that passed, until their responses end. No stage calls a later one, and
//! each module imports only those declared above it here.

pub mod layout;

pub mod credential;
mod sequence;
pub mod slots;

pub mod protocol;

pub mod debt;
pub mod flow;
pub mod retry;
pub mod visit;
pub mod work;

pub mod memory;

mod segment;

mod binding;
mod classes;

mod reading;
mod tcp;

mod judge;

mod act;
mod requests;

pub mod hook;
pub mod unix;

pub use self::act::reply;
