//! Each proxy passes a refusal on whole, logs nothing, and goes on using its upstream.

use throttle_tests::site::{RECIPE, Site};
use throttle_tests::{Host, Recipe, wait_until};

use crate::support::{Held, LIMIT, assert_served, config, fetch, pool, refusal, service};

const BROWSER: &str = "Accept: text/html,*/*;q=0.8";
/// Far more than a socket's buffer holds.
const UPLOAD_BYTES: usize = 5 << 20;

#[track_caller]
fn assert_protected(host: &Host, site: &Site, config: &str) {
    let _daemon = host.start(config);
    let held = Held::new(host, site);

    assert_eq!(refusal(host, &[]).body, "server busy\n");
    assert_eq!(refusal(host, &["--head"]).body, "");
    let page = refusal(host, &["--header", BROWSER]);
    assert!(
        page.head.contains("\nrefresh: ") && page.body.contains("try again by itself"),
        "{page:?}"
    );
    host.write("upload", vec![b'a'; UPLOAD_BYTES]);
    let page = refusal(host, &["--header", BROWSER, "--data-binary", "@upload"]);
    assert!(
        !page.head.contains("\nrefresh: ") && page.body.contains("send it again"),
        "{page:?}"
    );
    assert_eq!(fetch(host, "/style.css", &[]).body, "p{}");

    held.release(site);
    assert_served(host);
    assert_eq!(site.error_log(), "");
    assert_eq!(service(host).refused.busy, 4);
    wait_until("the wait and the work to be measured", || {
        let pool = pool(host);
        pool.in_flight == 0 && pool.times.queue_ms.is_some() && pool.times.work_ms.is_some()
    });
}

/// It names the socket by Debian's link, and the proxies by its own name.
fn recipe_config(site: &Site) -> String {
    format!(
        "interfaces = []\n{}",
        site.adapt(&Recipe::titled(RECIPE).config())
    )
}

#[test]
fn the_manuals_site_of_nginx_and_php_fpm() {
    let host = Host::new();
    let site = Site::new(&host);
    let _units = (site.php_fpm(), site.nginx(&Site::recipe()));
    assert_protected(&host, &site, &recipe_config(&site));
}

#[test]
fn nginx_and_gunicorn() {
    let host = Host::new();
    let site = Site::new(&host);
    // nginx never gives up on a group of one.
    let server = format!(
        "server unix:{} max_fails=1 fail_timeout=1h;",
        site.socket().display()
    );
    let http = Site::recipe_with("include proxy_params; proxy_pass http://app;")
        + &format!("upstream app {{ {server} {server} }}");
    let _units = (site.gunicorn(""), site.nginx(&http));
    assert_protected(&host, &site, &config(&site));
}

#[test]
fn nginx_and_uwsgi() {
    let host = Host::new();
    let site = Site::new(&host);
    let pass = format!(
        "include uwsgi_params; uwsgi_pass unix:{};",
        site.socket().display()
    );
    let _units = (site.uwsgi(), site.nginx(&Site::recipe_with(&pass)));
    assert_protected(&host, &site, &config(&site));
}

#[test]
fn caddy_and_php_fpm() {
    let host = Host::new();
    let site = Site::new(&host);
    let directives = "root * /var/www/html\nfile_server
        php_fastcgi unix//run/php/php8.2-fpm.sock {\nmax_fails 1\nfail_duration 1h\n}";
    let _units = (site.php_fpm(), site.caddy(directives));
    assert_protected(&host, &site, &recipe_config(&site));
}

#[test]
fn apache_and_php_fpm() {
    let host = Host::new();
    let site = Site::new(&host);
    let _units = (site.php_fpm(), site.apache());
    assert_protected(&host, &site, &recipe_config(&site));
}

#[test]
fn auto_finds_the_socket_and_then_leaves_the_proxy_alone() {
    let host = Host::new();
    let site = Site::new(&host);
    let _units = crate::support::nginx_and_gunicorn(&site);
    let suggested = host.throttle(&["discover"]);
    assert!(
        suggested.contains(&format!("socket = {:?}", site.socket())),
        "{suggested}"
    );

    let _daemon = host.start_auto("");
    host.throttle(&["set", "service.unix-app.limit", &LIMIT.to_string()]);
    let held = Held::new(&host, &site);
    refusal(&host, &[]);
    held.release(&site);
    wait_until("nginx to be left alone", || {
        let left_alone = crate::support::status(&host).left_alone;
        (left_alone.iter()).any(|it| it.port == 443 && it.in_front_of == ["unix-app"])
    });
}
