//! Timing and admitting requests at TC.
