//! A server, a load and two namespaces, for `throttle demo`.
