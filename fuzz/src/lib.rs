//! What the fuzz targets share with the property tests: drivers for the in-memory kernel.

pub mod cgi;
pub mod channel;
pub mod conversation;
pub mod cuts;
pub mod frames;
pub mod hello;
pub mod wire;
