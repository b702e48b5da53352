//! Config text to a validated model, and the model to map contents.
//!
//! Each layer is read onto one `Draft`, which `validate` turns into a [`Policy`].

mod busy_page;
mod change;
mod discovered;
mod document;
mod draft;
mod error;
mod flags;
mod layers;
pub mod limits;
mod list_file;
mod model;
mod outline;
pub mod parse;
mod read;
mod redaction;
pub mod tables;
mod text_file;
mod validate;
mod warnings;

pub use change::Change;
pub use discovered::Discovered;
pub use document::read_config;
pub use error::Error;
pub use flags::Flags;
pub use layers::{FleetLayer, Layers};
pub use list_file::LastGood;
pub use model::*;
pub use redaction::without_keys;
pub use warnings::{OwnNetworks, doubt_host_bits};
