//! The three calls that `etcd-client`'s build script makes to `tonic-prost-build`.
//!
//! The real crate runs `protoc`, and `cargo install` must need Rust alone. This one parses the
//! `.proto` files with `protox` and hands them to the same code generator.

use std::io;

pub struct Builder(tonic_build::Builder);

pub fn configure() -> Builder {
    Builder(tonic_build::configure().codec_path("tonic_prost::ProstCodec"))
}

impl Builder {
    #[must_use]
    pub fn build_server(self, enable: bool) -> Self {
        Self(self.0.build_server(enable))
    }

    pub fn compile_protos(self, protos: &[&str], includes: &[&str]) -> io::Result<()> {
        let descriptors = protox::compile(protos, includes).map_err(io::Error::other)?;
        self.0.compile_fds(descriptors)
    }
}
