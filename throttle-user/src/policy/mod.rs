//! Config text to a validated model, and the model to map contents.

pub mod tables;
