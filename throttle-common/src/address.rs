//! One 16-byte form for IPv4 and IPv6 addresses.
