//! Config text to a validated model, and the model to map contents.

mod change;
mod error;
mod flags;
mod layers;
pub mod limits;
mod model;
pub mod tables;

pub use change::Change;
pub use error::Error;
pub use flags::Flags;
pub use layers::{FleetLayer, Layers};
pub use model::*;
