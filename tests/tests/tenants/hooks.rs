//! Commands and webhooks that hear of an overload.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use serde_json::Value;
use throttle::api::EventKind;
use throttle_tests::{wait_for, wait_until};

use crate::site::{API, Site, stream};

fn answer_webhook(listener: &TcpListener) -> Value {
    listener.set_nonblocking(true).unwrap();
    let (mut caller, _) = wait_for("the webhook", || listener.accept().ok());
    let mut request = BufReader::new(&caller);
    let head: Vec<_> = (request.by_ref().lines().map(Result::unwrap))
        .take_while(|line| !line.is_empty())
        .collect();
    assert_eq!(head[0], "POST /scale HTTP/1.1");
    let mut values = serde_json::Deserializer::from_reader(request).into_iter();
    let body = values.next().unwrap().unwrap();
    caller.write_all(b"HTTP/1.1 204 \r\n\r\n").unwrap();
    body
}

#[test]
fn hooks_hear_of_an_overload_and_its_end_beside_ones_that_hang_or_fail() {
    let site = Site::new(API);
    let host = &site.bed.server;
    let listener = host.enter(|| TcpListener::bind("127.0.0.1:9000").unwrap());
    let heard = host.dir().join("heard");
    site.reload(&format!(
        r#"{API}limit = 12
        [[hook]]
        command = ["sleep", "20"]
        timeout = "20s"
        [[hook]]
        on = ["shedding"]
        command = ["false"]
        [[hook]]
        on = ["shedding", "recovered"]
        command = ["sh", "-c", "echo $THROTTLE_EVENT $THROTTLE_SUBJECT $THROTTLE_STATE >> {}"]
        [[hook]]
        on = ["soft_limit"]
        url = "http://127.0.0.1:9000/scale""#,
        heard.display()
    ));

    let surge = site.offer([stream("surge", 2.0, 1, 100)]);
    let posted = answer_webhook(&listener);
    assert_eq!(posted["kind"], "soft_limit");
    assert_eq!(posted["reason"]["message"], "the limit is fixed at 12");
    assert!(posted["figures"]["demand_over_capacity"].as_f64().unwrap() > 0.8);
    drop(surge);
    wait_until("the command to hear both events", || {
        fs::read_to_string(&heard)
            .is_ok_and(|it| it.starts_with("shedding api fixed\nrecovered api fixed\n"))
    });
    let warnings = site.events(EventKind::Warning);
    assert!(warnings.iter().any(|it| it.subject == "hook false"));
    site.daemon.stop();
}
