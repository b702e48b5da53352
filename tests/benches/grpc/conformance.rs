//! httpwg, a suite after `h2spec`, against one server with and without `throttle`.

use std::collections::BTreeSet;
use std::env;
use std::net::TcpStream;

use throttle_tests::grpc::{PORT, service};
use throttle_tests::{Process, Report, SERVER4, Target, Testbed, require, stderr, wait_until};

/// Some cases race with the server's answer, and pass only now and then even with nothing attached.
const RUNS: usize = 5;

pub fn measure(report: &mut Report) {
    let [bare, protected] = [false, true].map(|is_protected| {
        let runs = (0..RUNS).flat_map(|_| passed(is_protected));
        runs.collect::<BTreeSet<_>>()
    });
    for name in bare.symmetric_difference(&protected) {
        println!("  differs: {name}");
    }
    let differences = bare.symmetric_difference(&protected).count() as f64;
    let name = "conformance: cases passed, nothing attached";
    report.check(name, bare.len() as f64, "cases", Target::at_least(1.0));
    report.check(
        "conformance: results that differ",
        differences,
        "cases",
        Target::at_most(0.0),
    );
}

fn passed(is_protected: bool) -> BTreeSet<String> {
    let bed = Testbed::new();
    let _daemon = is_protected.then(|| bed.start(&service("http2", "")));
    bed.server.write("index.html", "hello");
    let mut nghttpd = bed.server.command(require("nghttpd", "nghttp2-server"));
    // With a table size among its settings, so that there is one to edit.
    nghttpd.args(["--no-tls", "--header-table-size=8192", &PORT.to_string()]);
    let _server = Process::spawn(nghttpd.current_dir(bed.server.dir()));
    wait_until("nghttpd to listen", || {
        (bed.client.enter(|| TcpStream::connect((SERVER4, PORT)))).is_ok()
    });
    let httpwg = env::var_os("HTTPWG").expect("use `cargo xtask bench grpc`");
    let mut suite = bed.client.command(httpwg);
    suite.args([
        "--frame-timeout",
        "1000",
        "--address",
        &format!("{SERVER4}:{PORT}"),
    ]);
    let printed = stderr(&suite.output().unwrap());
    let names = printed
        .lines()
        .filter_map(|it| it.split_once("Test passed: "));
    names.map(|it| it.1.to_owned()).collect()
}
