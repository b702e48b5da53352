//! What the daemon says of a service that it cannot protect.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpListener};
use std::thread;

use throttle::api::protection::{Gap, Reason, State};
use throttle::demo::{Load, Stream};
use throttle_tests::{CLIENT4, Host, SERVER4, Testbed, wait_for, wait_until};

use crate::support::{API, PORT, assert_says, burst, load, roomy_server, scrape, status};

const SETTINGS: &[u8] = b"\0\0\0\x04\0\0\0\0\0";

#[track_caller]
fn wait_for_state(host: &Host, service: &str, state: State, reason: Option<Reason>) -> Option<Gap> {
    wait_for(&format!("{service} to be {state}, for {reason:?}"), || {
        let report = status(host).admission;
        let found = report.service(service)?.protection.as_ref()?;
        (found.state == state && found.reason() == reason).then(|| found.gap.clone())
    })
}

#[track_caller]
fn wait_for_fault(host: &Host, service: &str, reason: Reason) -> String {
    let gap = wait_for_state(host, service, State::Unprotected, Some(reason));
    gap.unwrap().to_string()
}

/// Answers the first bytes of each connection with `answer`, and closes it.
fn serve(host: &Host, port: u16, answer: &'static [u8]) {
    let listener = host.enter(|| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            if stream.read(&mut [0; 4096]).is_ok() {
                stream.write_all(answer).ok();
            }
        }
    });
}

#[test]
fn a_wrong_interface_shows_in_the_status_the_log_and_a_metric_until_it_is_corrected() {
    let bed = Testbed::new();
    let host = &bed.server;
    host.ip("link add other0 up type veth peer name other1\nlink set other1 up");
    let _server = roomy_server(&bed, 1);
    let daemon = bed.start(&format!("interfaces = ['other0']\n{API}[metrics]"));
    let said = host.throttle(&["status"]);
    assert_says(&said, &["idle", "api: no traffic seen yet on other0"]);

    let steady = load(Stream::new(50.0, 0.0..600.0)).keep_alive();
    let _load = steady.start(&bed.client).unwrap();
    wait_for_fault(host, "api", Reason::WrongInterface);
    let fix = r#"add "srv0" to `interfaces`"#;
    assert_says(&host.throttle(&["status"]), &["api: UNPROTECTED", fix]);
    let shown = &host.status()["admission"]["services"][0]["protection"];
    assert_eq!(
        [&shown["state"], &shown["reason"], &shown["fix"]],
        ["unprotected", "wrong_interface", fix]
    );
    wait_until("the log", || daemon.log().contains(fix));
    let series = r#"throttle_service_protection{service="api",pool="api",state="unprotected",reason="wrong_interface"} 1"#;
    wait_until("the metric", || scrape(host).unwrap().contains(series));

    host.configure(API);
    host.throttle(&["reload"]);
    wait_for_state(host, "api", State::Protected, None);
    wait_until("the log", || daemon.log().contains("gap_closed api"));
    host.throttle(&["set", "dry_run", "true"]);
    wait_for_fault(host, "api", Reason::DryRun);
    host.ip("link delete srv0");
    wait_for_fault(host, "api", Reason::Detached);
}

#[test]
fn clients_on_the_same_host_point_to_loopback() {
    let bed = Testbed::new();
    let _server = roomy_server(&bed, 1);
    let _daemon = bed.start(API);
    // By the address of the named interface, which their packets never cross.
    let local = Load::new((SERVER4, PORT), [Stream::new(50.0, 0.0..600.0)]);
    let _load = local.keep_alive().start(&bed.server).unwrap();
    let said = wait_for_fault(&bed.server, "api", Reason::WrongInterface);
    assert_says(&said, &[r#"add "lo""#]);
}

#[test]
fn replies_that_leave_by_another_interface_are_missed_in_whole_or_in_part() {
    let bed = Testbed::new();
    let host = &bed.server;
    host.connect("srv1", &bed.client, "cli1");
    for end in [host, &bed.client] {
        for interface in ["all", "default"] {
            end.sysctl(&format!("net.ipv4.conf.{interface}.rp_filter"), "0");
        }
    }
    host.ip(&format!(
        "route add 198.19.1.0/24 via {CLIENT4} dev srv1 onlink"
    ));
    let _server = roomy_server(&bed, 1);
    let _daemon = bed.start(API);
    let from = |network| IpAddr::from([198, 19, network, 1]);
    burst(&bed, from(1));
    wait_for_fault(host, "api", Reason::RepliesNotSeen);
    let both = Stream::new(100.0, 0.0..600.0).sources([from(1), from(2)]);
    let _load = load(both).start(&bed.client).unwrap();
    wait_for_fault(host, "api", Reason::RepliesPartlySeen);
}

#[test]
fn a_probe_takes_only_the_answer_that_it_asked_for() {
    let bed = Testbed::new();
    let host = &bed.server;
    let cases: [(&str, &[u8], Option<&str>); 8] = [
        ("path = '/'", b"HTTP/1.1 204 No Content\r\n\r\n", None),
        ("path = '/'", b"HTTP/1.0 302 Found\r\n\r\n", None),
        (
            "path = '/'",
            b"HTTP/1.1 404 Not Found\r\n\r\n",
            Some("status 404"),
        ),
        (
            "path = '/'",
            b"HTTP/1.1 503 Busy\r\n\r\n",
            Some("status 503"),
        ),
        ("path = '/'", b"SSH-2.0-OpenSSH_9.2\r\n", Some("not HTTP/1")),
        ("path = '/'", b"", Some("closed before")),
        ("", SETTINGS, None),
        ("", b"HTTP/1.1 400 Bad Request\r\n\r\n", Some("not HTTP/2")),
    ];
    let services = (9000..).zip(cases).map(|(port, (probe, answer, _))| {
        serve(host, port, answer);
        format!("[[service]]\nname = 's{port}'\nport = {port}\nprotocol = 'opaque'\nprobe = {{ {probe} }}\n")
    });
    let _daemon = bed.start(&services.collect::<Vec<_>>().concat());
    for (port, (_, _, error)) in (9000..).zip(cases) {
        let name = format!("s{port}");
        let latency = || status(host).admission.pool(&name).unwrap().latency_ms;
        if let Some(error) = error {
            assert_says(&wait_for_fault(host, &name, Reason::ProbeFailing), &[error]);
            assert_eq!(latency(), None);
        } else {
            wait_for("a latency", latency);
            wait_for_state(host, &name, State::Idle, Some(Reason::NoTraffic));
        }
    }
}
