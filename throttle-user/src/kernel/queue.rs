//! The device that parks requests.
