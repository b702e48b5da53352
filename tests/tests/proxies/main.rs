//! The recipes of docs/proxies.md that have a proxy in them, with real proxies.

mod balancers;
mod local;
