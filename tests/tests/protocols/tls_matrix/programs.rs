//! The programs of the folder of that name, and the keys that they read.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use throttle_tests::{Host, repository, require, succeed, target_dir};

pub const SERVER_NAME: &str = "site.test";
const ECDSA: &str = "ec -pkeyopt ec_paramgen_curve:P-256";
/// These JVMs are too short-lived to gain from the optimising compiler or a concurrent collector.
const JVM_OPTIONS: [&str; 2] = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"];

pub fn source(name: &str) -> PathBuf {
    (repository().join("tests/tests/protocols/tls_matrix/programs")).join(name)
}

/// Leaves the programs and the keys in the folders of both hosts.
pub fn prepare([first, second]: [&Host; 2]) {
    let dir = first.dir();
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut go = Command::new(require("go", "golang-go"));
            go.env("GOCACHE", target_dir().join("go-cache"));
            succeed(go.arg("build").arg(source("peer.go")).current_dir(dir));
        });
        scope.spawn(|| {
            let mut javac = Command::new(require("javac", "default-jdk-headless"));
            javac.args(JVM_OPTIONS.map(|it| format!("-J{it}")));
            succeed(javac.arg("-d").arg(dir).arg(source("Peer.java")));
        });
        certify(dir, "site", ECDSA);
        let clients = [
            certify(dir, "ecdsa", ECDSA),
            certify(dir, "rsa", "rsa:2048"),
        ];
        first.write("clients.pem", clients.concat());
    });
    for file in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        fs::hard_link(file.path(), second.dir().join(file.file_name())).unwrap();
    }
}

/// Writes `NAME.key` and the self-signed `NAME.pem`, and returns the latter.
fn certify(dir: &Path, name: &str, key: &str) -> Vec<u8> {
    let request = format!(
        "req -x509 -config /dev/null -newkey {key} -nodes -subj /CN={name} \
         -addext subjectAltName=DNS:{SERVER_NAME} -keyout {name}.key -out {name}.pem"
    );
    let mut openssl = Command::new(require("openssl", "openssl"));
    succeed(openssl.args(request.split(' ')).current_dir(dir));
    fs::read(dir.join(format!("{name}.pem"))).unwrap()
}

/// `role` is `client` or `server`.
pub fn go(host: &Host, role: &str, ports: &[u16]) -> Command {
    let mut go = host.command(host.dir().join("peer"));
    go.arg(role).args(ports.iter().map(u16::to_string));
    go
}

pub fn java(host: &Host, role: &str, ports: &[u16]) -> Command {
    let mut java = host.command(require("java", "default-jdk-headless"));
    java.args(JVM_OPTIONS).args([
        "-Dsun.net.httpserver.nodelay=true",
        "-Dsun.net.httpserver.idleInterval=600",
        // With it the JDK's server resumes no session of Debian's Go, which lacks it.
        "-Djdk.tls.useExtendedMasterSecret=false",
    ]);
    java.args(["-cp", ".", "Peer", role]);
    java.args(ports.iter().map(u16::to_string));
    java
}
