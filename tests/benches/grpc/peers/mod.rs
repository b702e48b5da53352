//! The same small server and client in each implementation.

pub mod tonic;

use std::env;
use std::path::Path;
use std::process::Command;

use throttle_tests::grpc::Peer;
use throttle_tests::{repository, require, succeed, target_dir};

const JARS: &str = "grpc-api grpc-context grpc-core grpc-netty grpc-stub gson guava jctools-core \
    netty-buffer netty-codec netty-codec-http netty-codec-http2 netty-codec-socks netty-common \
    netty-handler netty-handler-proxy netty-resolver netty-transport perfmark-api";

pub fn go() -> Peer {
    let program = target_dir().join("grpc-peers/go");
    succeed(
        Command::new(require("go", "golang-go"))
            .envs([("GO111MODULE", "off"), ("GOPATH", "/usr/share/gocode")])
            .env("CGO_ENABLED", "0")
            .args(["build", "-o"])
            .args([&program, &source("peer.go")]),
    );
    Peer(vec![program.into()])
}

pub fn java() -> Peer {
    let classes = target_dir().join("grpc-peers");
    let jars = (JARS.split(' ')).map(|jar| Path::new("/usr/share/java").join(format!("{jar}.jar")));
    let path = env::join_paths(jars.chain([classes.clone()])).unwrap();
    let mut javac = Command::new(require("javac", "default-jdk-headless"));
    succeed((javac.arg("-cp").arg(&path).arg("-d")).args([classes, source("Peer.java")]));
    let java = require("java", "default-jdk-headless");
    let quick_start = "-XX:TieredStopAtLevel=1".into();
    Peer(vec![
        java.into(),
        quick_start,
        "-cp".into(),
        path,
        "Peer".into(),
    ])
}

/// This program itself.
pub fn tonic() -> Peer {
    Peer(vec![env::current_exe().unwrap().into()])
}

pub fn source(name: &str) -> std::path::PathBuf {
    repository().join("tests/benches/grpc/peers").join(name)
}
