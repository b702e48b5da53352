//! HTTP/2 and gRPC, one call at a time. `cargo xtask bench grpc` tries other implementations.

mod model;
mod real;
