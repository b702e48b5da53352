//! All that the controllers are given, and what they decide, in a file that can be replayed.
//!
//! Pools and classes are numbers in it, so it holds no name, path or address.

mod entry;
mod file;
mod recorder;

pub use self::entry::{Decided, Entry, Step};
pub use self::file::{RecordingFile, read};
pub use self::recorder::{Recorder, Track};
