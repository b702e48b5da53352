//! Rates, by the generic cell rate algorithm.
