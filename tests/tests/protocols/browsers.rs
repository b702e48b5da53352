//! The busy page, over real links and proxies and in Chromium.

use std::fmt::Write;
use std::fs::{self, File};
use std::net::SocketAddr;

use throttle::demo::{Load, Outcome, ServiceTime, Stream};
use throttle_common::admission::layout::rules::MAX_HTML_BYTES;
use throttle_tests::{
    CLIENT4, Process, SERVER4, SERVER6, Testbed, client4, exclusive, require, servers, stderr,
    succeed, wait_for, wait_until,
};

use crate::support::nginx::{HTTP_PORT, Site};
use crate::support::{curl, service, status};

const BUILT_IN: &str = "<h1>This site is busy</h1>";

fn one_at_a_time(top: &str) -> String {
    format!("{top}\n{}", service(HTTP_PORT, "http", "limit = 1"))
}

/// The head and body that a browser gets, whose cookies push `Accept` into a later segment.
fn browse(site: &Site, server: impl Into<SocketAddr>) -> String {
    let cookie = format!("Cookie: c={}", "c".repeat(3000));
    let mut curl = curl(&site.bed.client);
    curl.args(["--include", "-H", &cookie, "-H", "Accept: text/html"]);
    succeed(curl.arg(format!("http://{}/empty", server.into())))
}

#[track_caller]
fn assert_is_page(reply: &str, html: &str) {
    assert!(reply.starts_with("HTTP/1.1 503 "), "{reply}");
    for part in ["\r\nRefresh: ", "\r\nCache-Control: no-store\r\n", html] {
        assert!(reply.contains(part), "{reply}");
    }
}

#[test]
fn the_largest_page_crosses_a_narrow_link_and_a_narrower_one_gets_the_short_reply() {
    for bed in [Testbed::new(), Testbed::without_offloads()] {
        let site = Site::on(bed);
        let host = &site.bed.server;
        let html = "für\n".repeat(MAX_HTML_BYTES / 5);
        host.write("busy.html", &html);
        let _daemon = host.start(&one_at_a_time("busy_page = 'busy.html'"));
        let _slot = site.manual_request();
        let narrow_to = |mtu| {
            site.bed.client.ip(&format!("link set cli0 mtu {mtu}"));
            host.ip(&format!("link set srv0 mtu {mtu}"));
        };

        narrow_to(1280);
        for server in [SERVER4, SERVER6] {
            let reply = browse(&site, (server, HTTP_PORT));
            assert_is_page(&reply, &format!("\r\n\r\n{html}"));
        }
        narrow_to(576);
        assert!(browse(&site, (SERVER4, HTTP_PORT)).ends_with("server busy\n"));
    }
}

#[test]
fn a_bad_page_fails_a_reload_but_not_a_start() {
    let site = Site::new();
    let host = &site.bed.server;
    let _daemon = host.start(&one_at_a_time("busy_page = 'busy.html'"));
    let _slot = site.manual_request();
    let assert_serves = |html| assert_is_page(&browse(&site, (SERVER4, HTTP_PORT)), html);
    let assert_refused = |cause: &str| {
        let output = host.try_throttle(&["reload"]);
        let said = stderr(&output);
        assert!(!output.status.success() && said.contains(cause), "{said}");
    };
    assert_serves(BUILT_IN);
    let status = host.throttle(&["status"]);
    assert!(status.contains("built-in page"), "{status}");
    assert_refused("busy.html: cannot read it");

    host.write("busy.html", "<p>first");
    host.throttle(&["reload"]);
    host.write("busy.html", [b'x'; MAX_HTML_BYTES + 1]);
    assert_refused("busy.html: it is too large");
    // Only a reload reads the file.
    host.throttle(&["block", "192.0.2.1"]);
    assert_serves("<p>first");

    host.write("busy.html", "<p>second");
    host.throttle(&["reload"]);
    assert_serves("<p>second");
}

#[test]
fn the_page_passes_through_nginx_and_caddy() {
    let site = Site::on(Testbed::without_offloads());
    let _daemon = (site.bed).start(&one_at_a_time(&format!("proxies = '{CLIENT4}'")));
    let _slot = site.manual_request();
    let (front, app) = (&site.bed.client, format!("http://{SERVER4}:{HTTP_PORT}"));
    let nginx = format!("server {{ listen 80; location / {{ proxy_pass {app}; }} }}");
    let _nginx = servers::nginx(front, &nginx, 80);
    let _caddy = servers::caddy(front, &format!("reverse_proxy {app}"), 81);
    for port in [80, 81] {
        assert_is_page(&browse(&site, (CLIENT4, port)), BUILT_IN);
    }
}

/// Headless Chromium on the client, left alone with a site whose `shop.html` has some assets.
struct Visitor<'a> {
    site: &'a Site,
    _chromium: Process,
}

impl<'a> Visitor<'a> {
    fn arrive(site: &'a Site, path: &str, assets: usize) -> Self {
        let mut html = "<!doctype html><link rel=icon href=data:,><script>let count = 0;\
                        onload = () => console.log(`assets=${count};`)</script>"
            .to_owned();
        for asset in 0..assets {
            write!(html, "<script src=/model/{asset} onload=count++></script>").unwrap();
        }
        site.bed.server.write("shop.html", html);

        let host = &site.bed.client;
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
                     --disable-background-networking --disable-component-update \
                     --enable-logging=stderr --remote-debugging-port=0";
        let mut chromium = host.command(require("chromium", "chromium"));
        // It does not start as root with its sandbox, and these tests need root.
        chromium.args(flags.split(' ')).arg("--no-sandbox");
        chromium.arg(format!("--user-data-dir={}/profile", host.dir().display()));
        chromium.arg(format!("http://{SERVER4}:{HTTP_PORT}{path}"));
        chromium.env("HOME", host.dir()).env("TMPDIR", host.dir());
        chromium.stderr(File::create(host.dir().join("chromium.log")).unwrap());
        Self {
            site,
            _chromium: Process::spawn(&mut chromium),
        }
    }

    /// Waits for the site's own page, and returns how many of its assets came.
    fn gets_in(&self) -> usize {
        wait_for("the visitor to get in", || {
            let log = fs::read(self.site.bed.client.dir().join("chromium.log")).unwrap();
            let log = String::from_utf8_lossy(&log);
            log.split_once("assets=")?.1.split_once(';')?.0.parse().ok()
        })
    }
}

#[test]
fn chromium_reloads_the_busy_page_until_it_gets_in() {
    let _turn = exclusive();
    let site = Site::new();
    let _daemon = site.protect();
    let slot = site.manual_request();
    let visitor = Visitor::arrive(&site, "/shop.html?a=b#top", 0);
    wait_until("a reload to be refused too", || {
        status(&site.bed.server).0.refused.total() >= 2
    });
    drop(slot);
    assert_eq!(visitor.gets_in(), 0);
}

/// Only the busy page sends Chromium to the shop, so any other refusal is a dead end.
#[test]
fn in_a_surge_chromium_gets_the_busy_page_or_all_of_thirty_assets() {
    let _turn = exclusive();
    let site = Site::new();
    site.model.set_capacity(8, ServiceTime::millis(40));
    // Sooner than `Retry-After`, which grows to many seconds.
    let busy = "<!doctype html><link rel=icon href=data:,>\
                <script>setTimeout(() => location = '/shop.html', 1000)</script>";
    site.bed.server.write("busy.html", busy);
    let app = service(HTTP_PORT, "http", "");
    let _daemon = site.bed.start(&format!("busy_page = 'busy.html'\n{app}"));

    let crowd = (1..=8).flat_map(|network| (1..=250).map(move |host| client4(network, host)));
    let streams = [Stream::new(80.0, 0.0..1.0), Stream::new(400.0, 1.0..70.0)];
    let streams = streams.map(|it| it.request("GET", "/model").sources(crowd.clone()));
    let load = Load::new((SERVER4, HTTP_PORT), streams);
    let surge = load.start(&site.bed.client).unwrap();
    let refusals = || surge.so_far().count(Outcome::Status(503));
    wait_until("the crowd to be refused", || refusals() > 300);

    // The first page starts a renderer, which on a loaded machine takes longer than a visit may pause.
    let visitor = Visitor::arrive(&site, "/busy.html", 30);
    assert_eq!(visitor.gets_in(), 30);
    let earlier = refusals();
    wait_until("the surge to go on", || refusals() > earlier);
}
