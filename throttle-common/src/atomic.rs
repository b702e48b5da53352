//! A word that CPUs and the daemon share.
