//! An application on loopback, behind a proxy on the same host.

use std::net::TcpListener;

use throttle_tests::recipe::{assert_sheds, assert_tells_clients_apart};
use throttle_tests::{Host, Process, Recipe, SERVER4, Testbed, require, servers};

fn recipe() -> Recipe {
    Recipe::titled("nginx on the same host")
}

/// Each proxy is set to give up on its upstream at the first failure, so that one would show.
#[track_caller]
fn assert_protected_behind(proxy: impl Fn(&Host, bool) -> Process) {
    for keep_alive in [false, true] {
        let bed = Testbed::new();
        let (_app, _daemon) = (Recipe::serve(&bed.server), recipe().start(&bed.server));
        let _proxy = proxy(&bed.server, keep_alive);
        for _ in 0..3 {
            assert_sheds(&bed.client, (SERVER4, 80), |stream| stream);
        }
        assert_tells_clients_apart(&bed.client, (SERVER4, 80), &bed.server);
    }
}

#[test]
fn nginx_passes_refusals_on_and_keeps_its_upstream() {
    assert_protected_behind(|host, keep_alive| {
        let mut site = recipe().block("nginx");
        if keep_alive {
            // nginx never gives up on a group of one.
            let server = "server 127.0.0.1:8000 max_fails=1 fail_timeout=1h;";
            let reuse = "http://app; proxy_http_version 1.1; proxy_set_header Connection \"\"";
            site = site.replace("http://127.0.0.1:8000", reuse)
                + &format!("upstream app {{ {server} {server} keepalive 32; }}");
        }
        servers::nginx(host, &site, 80)
    });
}

#[test]
fn haproxy_passes_refusals_on_and_keeps_its_upstream() {
    assert_protected_behind(|host, keep_alive| {
        let reuse = if keep_alive {
            "http-reuse always"
        } else {
            "option http-server-close"
        };
        let proxy = format!(
            "mode http\n{reuse}\noption forwardfor\noption httpchk GET /healthz
             server app 127.0.0.1:8000 check inter 20ms downinter 1h fall 1 \
                 observe layer4 error-limit 1 on-error mark-down"
        );
        servers::haproxy(host, &proxy, 80)
    });
}

#[test]
fn caddy_passes_refusals_on_and_keeps_its_upstream() {
    assert_protected_behind(|host, keep_alive| {
        let idle = if keep_alive { "1m" } else { "off" };
        let site = format!(
            "reverse_proxy 127.0.0.1:8000 {{
                 health_uri /healthz\nhealth_interval 20ms\nfail_duration 1h\nmax_fails 1
                 transport http {{\nkeepalive {idle}\n}}
             }}"
        );
        servers::caddy(host, &site, 80)
    });
}

#[test]
fn nginx_passes_refusals_in_fastcgi_on_and_keeps_php_fpm() {
    let (bed, recipe) = (Testbed::new(), Recipe::titled("PHP-FPM or uWSGI over TCP"));
    let host = &bed.server;
    host.write(
        "index.php",
        "<?php usleep(100000); header('Content-Length: 2'); echo 'ok';",
    );
    let pool = "[global]\nerror_log = /dev/null\n[www]\nlisten = 127.0.0.1:9000\npm = static\npm.max_children = 4\n";
    let mut fpm = host.command(require("php-fpm8.2", "php-fpm"));
    fpm.args(["--nodaemonize", "--allow-to-run-as-root", "--fpm-config"]);
    let _fpm = servers::start(host, fpm.arg(host.write("fpm.conf", pool)), 9000);
    let _daemon = recipe.start(host);
    for keeps in ["off", "on"] {
        let server = "server 127.0.0.1:9000 max_fails=1 fail_timeout=1h;";
        let site = (recipe.block("nginx"))
            .replace("/var/www/html", host.dir().to_str().unwrap())
            .replace("127.0.0.1:9000", &format!("app; fastcgi_keep_conn {keeps}"))
            + &format!("upstream app {{ {server} {server} keepalive 2; }}");
        let _nginx = servers::nginx(host, &site, 80);
        for _ in 0..3 {
            assert_sheds(&bed.client, (SERVER4, 80), |stream| stream);
        }
        if keeps == "on" {
            assert_tells_clients_apart(&bed.client, (SERVER4, 80), host);
        }
    }
}

#[test]
fn doctor_suggests_the_application_in_place_of_its_proxy() {
    let bed = Testbed::new();
    let _nginx = servers::nginx(&bed.server, &recipe().block("nginx"), 80);
    let listen = |address| bed.server.enter(|| TcpListener::bind(address).unwrap());
    let _redis = listen("127.0.0.1:6379");
    let report = bed.server.throttle(&["doctor"]);
    assert!(
        report.contains("Unix socket") && report.contains("port = 80\n"),
        "{report}"
    );

    let _app = listen("127.0.0.1:8000");
    let report = bed.server.throttle(&["doctor"]);
    assert!(
        report.contains("nginx: it is a proxy in front of"),
        "{report}"
    );
    let _daemon = bed.start(&bed.server.throttle(&["doctor", "--suggest"]));
    let status = bed.server.status();
    let services = status["admission"]["services"].as_array().unwrap();
    assert_eq!(
        services.iter().map(|it| &it["port"]).collect::<Vec<_>>(),
        [8000]
    );
    assert_eq!(status["interfaces"][1]["name"], "lo");
}
