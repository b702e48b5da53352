//! Tenants and routes: no way of writing a request improves its treatment.

use throttle::policy::Policy;
use throttle_common::admission::layout::budgets::{RANKS, Standing, rank};
use throttle_common::admission::layout::rules::priority;
use throttle_tests::{CLIENT4, client4};

use crate::rig::{GET, OK, Rig, service};

const ROUTES: &str = r#"
[[service.route]]
path = "/health"
exempt = true
[[service.route]]
method = "GET"
path = "/export"
cost = 10
"#;

const TENANT: &str = r#"
[[tenant]]
name = "gold"
keys = ["gold-key"]
sources = ["203.0.113.0/24"]
requests = { rate = "1/min", burst = 2 }
"#;

fn with_tenant_header(name: &str) -> Rig {
    let service = service("http", &format!("tenant_header = \"{name}\""));
    Rig::new(&format!("proxies = [\"{CLIENT4}\"]\n{service}{TENANT}"))
}

#[test]
fn a_quota_holds_however_the_head_is_padded_cut_or_pipelined() {
    let rig = with_tenant_header("X-Api-Key");
    let request = "GET / HTTP/1.1\r\nx-API-key: gold-key\r\n\r\n";
    let mut pipelining = rig.connect();
    assert!(pipelining.send(request.repeat(2)).is_passed());

    let reply = rig.connect().send(request).answer().text;
    assert!(reply.starts_with("HTTP/1.1 429 ") && reply.ends_with("over your quota\n"));
    let wait = reply.split("Retry-After: ").nth(1).unwrap().lines().next();
    assert!(
        (30..=60).contains(&wait.unwrap().parse::<u32>().unwrap()),
        "{reply}"
    );

    for cut in 1..request.len() {
        let mut connection = rig.connect();
        let (start, end) = request.split_at(cut);
        if connection.send(start).status() != 429 {
            assert_eq!(connection.send(end).status(), 429, "cut at {cut}");
        }
    }
    assert!(pipelining.send(request).is_dropped());
    pipelining.reply(OK.repeat(2));
    assert_eq!(pipelining.send(request).status(), 429);
    assert_eq!((rig.connect().ask(GET), rig.in_flight()), (200, 0));
}

#[test]
fn a_head_that_hides_its_tenant_beyond_16_kb_has_the_worst_rank() {
    let rig = with_tenant_header("X-Api-Key");
    let _other = rig.connect().send(GET);
    assert_eq!(rank(priority::LOW, Standing::OverShare), RANKS - 1);
    rig.pool().ranks[RANKS - 1].ceiling.store(1);
    assert_eq!(rig.connect().ask(GET), 200);
    let mut padded = rig.connect();
    // Without `Accept`, the reply would wait for it.
    let start = "GET / HTTP/1.1\r\nAccept: */*\r\nPadding: xxx";
    assert!(padded.send(start).is_passed());
    let statuses = (0..16).map(|_| padded.send("x".repeat(1024)).status());
    assert_eq!(
        statuses.collect::<Vec<_>>(),
        [[200; 15].as_slice(), &[503]].concat()
    );
    assert_eq!(rig.service().unclassified.load(), 1);
}

#[test]
fn only_a_proxy_can_speak_for_another_address() {
    let rig = with_tenant_header("X-Forwarded-For");
    let statuses = |from, list: &str| {
        let request = format!("GET / HTTP/1.1\r\nX-Forwarded-For: {list}\r\n\r\n");
        [(); 3].map(|()| rig.connect_from(from).ask(&request))
    };
    assert_eq!(statuses(client4(1, 1), "203.0.113.5"), [200; 3]);
    assert_eq!(statuses(CLIENT4, "203.0.113.5, 192.0.2.1"), [200; 3]);
    assert_eq!(statuses(CLIENT4, "192.0.2.1, 203.0.113.5"), [200, 200, 429]);
}

#[test]
fn a_route_is_matched_by_the_path_that_the_server_will_see() {
    let rig = Rig::serving("http", ROUTES);
    let cost = |line: &str| {
        let admitted = || {
            rig.pool()
                .ranks
                .iter()
                .map(|it| it.admitted_work_milli.load() / 1000)
                .sum::<u64>()
        };
        let before = admitted();
        assert_eq!(rig.connect().ask(&format!("{line} HTTP/1.1\r\n\r\n")), 200);
        admitted() - before
    };
    assert_eq!(
        ["GET /health?full", "GET /", "POST /export"].map(cost),
        [0, 1, 1]
    );
    for line in [
        "GET /export/all",
        "HEAD /export",
        "GET //%65xport",
        "GET /health/../export",
        "GET http://a/export",
    ] {
        assert_eq!(cost(line), 10, "{line}");
    }

    let _other = rig.fill();
    assert_eq!(rig.connect().ask("GET /health HTTP/1.1\r\n\r\n"), 200);
    assert_eq!(
        rig.connect()
            .ask(&format!("GET /health HTTP/1.1\r\n\r\n{GET}")),
        503
    );
}

#[test]
fn a_route_matches_whole_segments_and_ignores_parameters() {
    let route = "[[service.route]]\npath = \"/v1/health\"\nexempt = true";
    let rig = Rig::serving("http", route);
    let _other = rig.fill();
    let ask = |path: &str| rig.connect().ask(&format!("GET {path} HTTP/1.1\r\n\r\n"));
    for path in [
        "/v1/health",
        "/v1/health/db",
        "/v1/health?x",
        "/v1;s=1/health;t",
    ] {
        assert_eq!(ask(path), 200, "{path}");
    }
    for path in [
        "/v1/healthcare",
        "/v1/health%00x",
        "/v1/healt",
        "/v1/health;/../x",
    ] {
        assert_eq!(ask(path), 503, "{path}");
    }
}

#[test]
fn a_route_of_segments_is_exact_beside_a_longer_one_and_at_any_length() {
    let route = |path: &str, more| format!("[[service.route]]\npath = '{path}'\n{more}\n");
    let exempt = |path: &str| route(path, "match = 'segments'\nexempt = true");
    let longest = format!("/{}", "a".repeat(94));
    let rig = Rig::serving(
        "http",
        &[route("/b/", ""), exempt("/b"), exempt(&longest)].concat(),
    );
    let _other = rig.fill();
    let ask = |path: &str| rig.connect().ask(&format!("GET {path} HTTP/1.1\r\n\r\n"));
    assert_eq!(["/b", "/b/", "/b/c"].map(ask), [200, 503, 503]);
    let ends = ["", "/c", "c"];
    assert_eq!(
        ends.map(|end| ask(&format!("{longest}{end}"))),
        [200, 200, 503]
    );
    let too_long = Policy::parse(&service("http", &exempt(&format!("{longest}a"))));
    assert!(too_long.is_err_and(|it| it.to_string().contains("up to 95 bytes")));
}

#[test]
fn the_scheme_of_a_key_has_no_letter_case() {
    let service = service("http", "tenant_header = \"Authorization\"");
    let rig = Rig::new(&format!(
        "{service}{}",
        TENANT.replace("gold-key", "Bearer abc")
    ));
    let ask = |key: &str| {
        rig.connect()
            .ask(&format!("GET / HTTP/1.1\r\nAuthorization: {key}\r\n\r\n"))
    };
    let keys = ["Bearer abc", "bearer abc", "BEARER  abc", "Bearer ABC"];
    assert_eq!(keys.map(ask), [200, 200, 429, 200]);
}

#[test]
fn a_route_takes_longer_names_only_if_it_says_so() {
    for (keys, status) in [
        ("path = '/img'", 503),
        ("path = '/img*'", 200),
        ("path = '/img', match = 'prefix'", 200),
        ("match = 'segments', path = '/img*'", 503),
    ] {
        let rig = Rig::serving("http", &format!("route = {{ {keys}, exempt = true }}"));
        let _other = rig.fill();
        let ask = |path| rig.connect().ask(&format!("GET {path} HTTP/1.1\r\n\r\n"));
        assert_eq!(["/img/a", "/img2"].map(ask), [200, status], "{keys}");
    }
}

#[test]
fn a_quota_by_the_minute_admits_a_whole_page_at_once() {
    let tenant = "[[tenant]]\nname = 't'\nsources = '0.0.0.0/0'\nrequests = '6/min'";
    let rig = Rig::serving("http", tenant);
    let statuses = [(); 7].map(|()| rig.connect().ask(GET));
    assert_eq!(statuses, [200, 200, 200, 200, 200, 200, 429]);
}
