//! `throttle sources`.
