//! Stock clients see the kernel's 503, and nginx never reads the request.

use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::process::Command;

use throttle_tests::{SERVER4, SERVER6, Testbed, require, stderr, stdout, succeed};

use crate::support::nginx::{HTTP_PORT, Site};
use crate::support::{curl, script};

const PATH: &str = "/model";
const UPLOAD_BYTES: usize = 10_000_000;

#[derive(Clone, Copy, Debug)]
enum Request {
    Get,
    Upload,
    UploadExpectingContinue,
}

const REQUESTS: [Request; 3] = [
    Request::Get,
    Request::Upload,
    Request::UploadExpectingContinue,
];

type Client = fn(&Site, IpAddr, Request) -> Command;
const CLIENTS: [Client; 2] = [with_curl, with_python];

fn with_curl(site: &Site, server: IpAddr, request: Request) -> Command {
    let host = &site.bed.client;
    let mut command = curl(host);
    command.args(["--output", "/dev/null", "--write-out"]);
    command.arg("%{http_code} %header{retry-after}");
    command.arg(format!(
        "http://{}{PATH}",
        SocketAddr::new(server, HTTP_PORT)
    ));
    let expect = match request {
        Request::Get => return command,
        Request::Upload => "Expect:",
        Request::UploadExpectingContinue => "Expect: 100-continue",
    };
    let upload = host.write("upload", vec![0; UPLOAD_BYTES]);
    command.args(["--header", expect, "--upload-file"]);
    command.arg(upload);
    command
}

fn with_python(site: &Site, server: IpAddr, request: Request) -> Command {
    let mut command = script(&site.bed.client, "http_client.py");
    command.args([&server.to_string(), &HTTP_PORT.to_string(), PATH]);
    let upload = UPLOAD_BYTES.to_string();
    match request {
        Request::Get => command.arg("0"),
        Request::Upload => command.arg(upload),
        Request::UploadExpectingContinue => command.args([&upload, "Expect:100-continue"]),
    };
    command
}

#[derive(Debug, PartialEq)]
struct Seen {
    status: String,
    has_retry_after: bool,
    errors: String,
    read_by_nginx: usize,
}

/// `before` runs ahead of each try.
fn assert_sees_refusal(site: &Site, mut client: Command, before: impl Fn()) {
    println!("{client:?}");
    let refusal = Seen {
        status: "503".into(),
        has_retry_after: true,
        errors: String::new(),
        read_by_nginx: 0,
    };
    site.assert_refused(&refusal, || {
        before();
        let logged = site.logged(PATH);
        let output = client.output().unwrap();
        let printed = stdout(&output);
        let (status, retry_after) = printed.split_once(' ').unwrap_or_default();
        Seen {
            status: status.into(),
            has_retry_after: retry_after.parse::<u32>().is_ok(),
            errors: stderr(&output),
            read_by_nginx: site.logged(PATH) - logged,
        }
    });
}

fn assert_every_client_sees_refusals(bed: Testbed) {
    let site = Site::on(bed);
    let _daemon = site.protect();
    for server in [SERVER4, SERVER6] {
        for client in CLIENTS {
            for request in REQUESTS {
                assert_sees_refusal(&site, client(&site, server, request), || {});
            }
        }
    }
}

#[test]
fn curl_and_python_see_the_503_even_during_an_upload() {
    assert_every_client_sees_refusals(Testbed::new());
}

#[test]
fn curl_and_python_see_the_503_when_they_verify_checksums() {
    assert_every_client_sees_refusals(Testbed::without_offloads());
}

#[test]
fn a_503_that_is_lost_once_or_twice_comes_again() {
    let site = Site::new();
    let _daemon = site.protect();
    let nft = |rules: &str| {
        succeed(
            site.bed
                .client
                .command(require("nft", "nftables"))
                .arg(rules),
        )
    };
    // Over IPv6, so that the requests which hold the slot and check on it lose nothing.
    for losses in [1, 2] {
        let lose_replies = format!(
            "flush ruleset; add table ip6 lossy; \
             add chain ip6 lossy input {{ type filter hook input priority 0; }}; \
             add rule ip6 lossy input tcp flags & fin == fin \
             numgen inc mod 1000000 < {losses} counter drop"
        );
        for client in CLIENTS {
            for request in [Request::Get, Request::Upload] {
                let client = client(&site, SERVER6, request);
                assert_sees_refusal(&site, client, || drop(nft(&lose_replies)));
                let rules = nft("list ruleset");
                assert!(rules.contains(&format!("packets {losses} ")), "{rules}");
            }
        }
    }
}

#[test]
fn admitted_uploads_arrive_whole() {
    let site = Site::new();
    let _daemon = site.protect();
    for client in CLIENTS {
        for request in REQUESTS {
            let printed = succeed(&mut client(&site, SERVER4, request));
            assert_eq!(printed, "200 ", "{request:?}");
        }
    }
    assert_eq!(site.model.requests_read(), 6);
}

#[test]
fn the_body_after_100_continue_is_not_taken_for_a_request() {
    let site = Site::new();
    let _daemon = site.protect();
    let body = "GET / HTTP/1.1\r\nHost: site\r\n\r\n";
    let headers = format!("Expect: 100-continue\r\nContent-Length: {}\r\n", body.len());
    let mut connection = site.connect();
    connection.send("POST /model", &headers);
    assert_eq!(connection.head().status, 100);
    let _slot = site.manual_request();
    connection.0.get_mut().write_all(body.as_bytes()).unwrap();
    assert_eq!(connection.head().status, 200);
}
