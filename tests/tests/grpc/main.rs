//! HTTP/2 and gRPC, one call at a time. `cargo xtask bench grpc` tries other implementations.

mod calls;
mod escapes;
mod farewells;
mod harm;
mod model;
mod real;
