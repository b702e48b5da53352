//! A balancer on another host: HAProxy, on the testbed's client.

use std::process::Command;

use throttle::demo::{Load, Outcome, Stream};
use throttle_tests::recipe::{assert_sheds, assert_tells_clients_apart, burst};
use throttle_tests::{
    CLIENT4, PATIENCE, Process, Recipe, SERVER4, Testbed, client4, require, servers, stdout,
    succeed, wait_until,
};

fn l7_recipe() -> Recipe {
    Recipe::titled("A cloud L7 balancer")
}

fn l4_recipe() -> Recipe {
    Recipe::titled("An L4 balancer with PROXY")
}

fn l7_balancer(bed: &Testbed, options: &str) -> Process {
    let proxy = format!(
        "mode http\n{options}\noption httpchk GET /healthz
         server app {SERVER4}:8000 check inter 20ms downinter 1h fall 1"
    );
    servers::haproxy(&bed.client, &proxy, 80)
}

fn l4_balancer(bed: &Testbed, version: &str) -> Process {
    let proxy = format!("mode tcp\nserver app {SERVER4}:8080 {version}");
    servers::haproxy(&bed.client, &proxy, 80)
}

#[test]
fn behind_an_l7_balancer_the_forwarded_address_is_the_client() {
    let bed = Testbed::new();
    let (_app, _daemon) = (Recipe::serve(&bed.server), l7_recipe().start(&bed.server));
    let _balancer = l7_balancer(&bed, "http-reuse always\noption forwardfor");
    assert_tells_clients_apart(&bed.client, (CLIENT4, 80), &bed.server);
}

#[test]
fn forwarded_is_believed_only_once_it_is_chosen() {
    let bed = Testbed::new();
    let config = format!("block = [\"198.19.7.1\"]\n{}", l7_recipe().config());
    let (_app, _daemon) = (Recipe::serve(&bed.server), bed.start(&config));
    let _balancer = l7_balancer(&bed, "http-request add-header Forwarded for=%[src]");
    assert_sheds(&bed.client, (CLIENT4, 80), |it| it.sources([client4(7, 1)]));

    (bed.server).configure(&format!("forwarded_header = \"forwarded\"\n{config}"));
    bed.server.throttle(&["reload"]);
    let blocked = burst(&bed.client, (CLIENT4, 80), |it| {
        (it.sources([client4(7, 1)])).header("Forwarded", "for=198.19.7.2")
    });
    let forbidden = blocked.count(Outcome::Status(403));
    assert_eq!(forbidden, blocked.records.len(), "{blocked}");
    assert_sheds(&bed.client, (CLIENT4, 80), |it| it.sources([client4(7, 2)]));
}

#[test]
fn quiet_clients_of_a_balancer_are_spared_and_limits_for_one_source_spare_it() {
    let bed = Testbed::new();
    let config = l7_recipe().block("toml")
        + "limit = 20\n[per_source]\nnew_connections = \"10/s\"\nconnections = 5";
    let (_app, _daemon) = (Recipe::serve(&bed.server), bed.start(&config));
    let _balancer = l7_balancer(&bed, "option http-server-close\noption forwardfor");

    // The limit allows 200 a second.
    let quiet = Stream::new(50.0, 0.0..7.5).sources((1..=50).map(|host| client4(1, host)));
    let noisy = Stream::new(450.0, 0.0..7.5).sources([client4(2, 1)]);
    let load = Load::new((CLIENT4, 80), [quiet.named("quiet"), noisy.named("noisy")]);
    let results = load.timeout(PATIENCE).run(&bed.client).unwrap();
    let settled = results.during(3.0..7.5);
    let [quiet, noisy] = ["quiet", "noisy"].map(|name| settled.stream(name));
    assert!(quiet.share(Outcome::OK) > 0.97, "{quiet}");
    assert!(noisy.share(Outcome::BUSY) > 0.5, "{noisy}");
    assert!(settled.goodput() > 150.0, "{settled}");
}

#[test]
fn behind_an_l4_balancer_the_address_in_the_proxy_header_is_the_client() {
    for version in ["send-proxy", "send-proxy-v2"] {
        let bed = Testbed::new();
        let (_app, _daemon) = (Recipe::serve(&bed.server), l4_recipe().start(&bed.server));
        let _nginx = servers::nginx(&bed.server, &l4_recipe().block("nginx"), 8080);
        let _balancer = l4_balancer(&bed, version);
        assert_tells_clients_apart(&bed.client, (CLIENT4, 80), &bed.server);
    }
}

#[test]
fn with_syns_spared_a_full_tcp_service_passes_its_health_check() {
    let (bed, recipe) = (Testbed::new(), Recipe::titled("TCP health checks"));
    let (_app, _daemon) = (Recipe::serve(&bed.server), recipe.start(&bed.server));
    let proxy = format!("mode tcp\nserver app {SERVER4}:8000 check inter 20ms downinter 1h fall 1");
    let _balancer = servers::haproxy(&bed.client, &proxy, 80);
    let is_all_served = || {
        let results = burst(&bed.client, (CLIENT4, 80), |it| it);
        results.count(Outcome::OK) == results.records.len()
    };
    assert!(is_all_served());
    wait_until("a deferral", || {
        bed.server.status()["admission"]["services"][0]["deferred"].as_u64() > Some(0)
    });

    (bed.server).throttle(&["set", "service.app.reset_syns", "true"]);
    wait_until("the balancer to give up", || !is_all_served());
}

#[test]
fn a_proxy_header_names_the_client_before_tls_and_plain_tcp() {
    let bed = Testbed::new();
    let certify = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
                   -subj /CN=site -keyout key.pem -out certificate.pem";
    let mut openssl = Command::new(require("openssl", "openssl"));
    succeed(
        openssl
            .args(certify.split(' '))
            .current_dir(bed.server.dir()),
    );
    let tls = "ssl proxy_protocol; ssl_certificate certificate.pem; ssl_certificate_key key.pem";
    let site = l4_recipe().block("nginx").replace("proxy_protocol", tls);
    let (_app, _daemon) = (Recipe::serve(&bed.server), l4_recipe().start(&bed.server));
    let _nginx = servers::nginx(&bed.server, &site, 8080);
    let _balancer = l4_balancer(&bed, "send-proxy-v2");
    bed.server.throttle(&["block", "198.19.7.1"]);

    let status_for = |client: &str| {
        let mut curl = bed.client.command(require("curl", "curl"));
        curl.args([
            "-sk",
            "-m30",
            "-o/dev/null",
            "-w%{http_code}",
            "--interface",
            client,
        ]);
        stdout(&curl.arg(format!("https://{CLIENT4}:80/")).output().unwrap())
    };
    for protocol in ["tls", "tcp", "auto"] {
        (bed.server).throttle(&["set", "service.app.protocol", protocol]);
        let statuses = ["198.19.7.1", "198.19.7.2"].map(status_for);
        assert_eq!(statuses, ["000", "200"], "{protocol}");
    }
}
