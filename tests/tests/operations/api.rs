//! The HTTP API, without the CLI.

use throttle_tests::{Testbed, client4};

use crate::support::{http, reaches, status};

#[test]
fn bad_requests_get_a_json_error_that_names_the_cause_and_change_nothing() {
    let bed = Testbed::new();
    let host = &bed.server;
    let _daemon = bed.start("");
    let huge = " ".repeat(1 << 20);
    let past = r#"{"kind":"block","prefix":"198.19.1.1/32","expires":"2001-01-01T00:00:00Z"}"#;
    for (request, body, code, cause) in [
        ("GET /v1/nothing", "", 404, "Not Found"),
        ("GET /v1/detach", "", 405, "Method Not Allowed"),
        ("GET /v1/events?folow=true", "", 400, "folow"),
        ("GET /v1/explain/nonsense", "", 400, "nonsense"),
        ("DELETE /v1/changes/first", "", 400, "first"),
        ("POST /v1/changes", "{", 400, "EOF"),
        ("POST /v1/changes", r#"{"kind":"ban"}"#, 400, "ban"),
        ("POST /v1/changes", &huge, 413, "at most 262144 bytes"),
        ("POST /v1/changes", past, 422, "has passed"),
        (
            "POST /v1/report",
            r#"{"service":"x\u001b","latency_ms":1}"#,
            422,
            r"x\u{1b}",
        ),
    ] {
        let (answered, failure) = http(host, request, body);
        let error = failure["error"].as_str().unwrap();
        assert!(
            answered == code && error.contains(cause),
            "{request}: {answered} {error}"
        );
    }
    assert_eq!(status(host).changes, 0);
}

#[test]
fn changes_from_many_clients_at_once_all_take_hold() {
    let bed = Testbed::new();
    let host = &bed.server;
    let _daemon = bed.start("");
    let sources = || (1..=16).map(|network| client4(network, 1));
    std::thread::scope(|scope| {
        for source in sources() {
            let change = format!(r#"{{"kind":"block","prefix":"{source}/32"}}"#);
            scope.spawn(move || assert_eq!(http(host, "POST /v1/changes", &change).0, 200));
        }
    });
    assert!(sources().all(|source| !reaches(&bed, source)));
    assert_eq!(status(host).changes, 16);
}
