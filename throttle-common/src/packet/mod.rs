//! Link and IP header parsing.
