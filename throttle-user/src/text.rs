//! Making users' text safe to print.
