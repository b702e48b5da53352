//! FastCGI and uwsgi.

use throttle::policy::Protocol;
use throttle_common::admission::layout::records::outcome;
use throttle_fuzz::cgi::{self, END_REQUEST, REQUEST_ID, STDOUT, Variables};
use throttle_fuzz::cuts::send_whole_and_cut;
use throttle_tests::{CLIENT4, CLIENT6, client4};

use crate::rig::{Connection, Fate, Rig, service};

const PROTOCOLS: [Protocol; 2] = [Protocol::FastCgi, Protocol::Uwsgi];
const GET: (&str, &str) = ("REQUEST_METHOD", "GET");
const ROOT: (&str, &str) = ("REQUEST_URI", "/?a=b");
const BLOCKED: &str = "192.0.2.7";
const CDN: &str = "192.0.2.200";

/// The refusal, as the text of HTTP/1 that follows the version.
#[track_caller]
fn unwrap(protocol: Protocol, reply: &[u8]) -> String {
    let text = |bytes: &[u8], start| {
        Some(
            str::from_utf8(bytes)
                .ok()?
                .strip_prefix(start)?
                .trim_start()
                .to_owned(),
        )
    };
    if protocol == Protocol::Uwsgi {
        return text(reply, "HTTP/1.1 ").unwrap();
    }
    let end = [cgi::record(STDOUT, b""), cgi::record(END_REQUEST, &[0; 8])].concat();
    let (header, output) = reply.strip_suffix(&*end).unwrap().split_at(8);
    let [id, length] = [REQUEST_ID, output.len() as u16].map(u16::to_be_bytes);
    assert_eq!(header, [[1, STDOUT], id, length, [0, 0]].concat());
    text(output, "Status: ").unwrap()
}

/// Sends it in segments of `cut` bytes, and gives the refusal if there is one.
#[track_caller]
fn ask(
    connection: &mut Connection<'_>,
    protocol: Protocol,
    variables: &Variables<'_>,
    cut: usize,
) -> Option<String> {
    let request = cgi::request(protocol, variables, b"body", 50);
    let fate = (request.chunks(cut).map(|it| connection.send(it))).find(|it| !it.is_passed())?;
    let Fate::Refused(reply, reset) = fate else {
        panic!("{protocol}: {fate:?}");
    };
    assert!(reply.tcp.fin && reset.tcp.rst);
    Some(unwrap(protocol, &reply.bytes))
}

#[test]
fn a_request_is_recognised_timed_and_refused_in_its_own_protocol() {
    let rig = Rig::serving("auto", "route = [{ path = '/health', exempt = true }]");
    rig.set_limit(1);
    for protocol in PROTOCOLS {
        let mut holder = rig.connect();
        assert_eq!(ask(&mut holder, protocol, &[GET, ROOT], 1400), None);
        assert_eq!(
            (rig.in_flight(), rig.service().spoken.of(protocol).load()),
            (1, 1)
        );

        for (client, cut) in [(CLIENT4, 1400), (CLIENT6, 9)] {
            let refusal = |variables: &Variables<'_>| {
                ask(&mut rig.connect_from(client), protocol, variables, cut).unwrap()
            };
            let plain = refusal(&[GET, ROOT, ("HTTP_ACCEPT", "*/*")]);
            assert!(
                plain.starts_with("503 ") && plain.contains("\r\nRetry-After: "),
                "{plain}"
            );
            assert!(plain.ends_with("\r\n\r\nserver busy\n"), "{plain}");
            assert!(refusal(&[("REQUEST_METHOD", "HEAD"), ROOT]).ends_with("\r\n\r\n"));
            for (method, reloads) in [("GET", true), ("POST", false)] {
                let page = refusal(&[
                    ("HTTP_ACCEPT", "a/b,text/html"),
                    ROOT,
                    ("REQUEST_METHOD", method),
                ]);
                let (head, html) = page.split_once("\r\n\r\n").unwrap();
                assert!(
                    head.contains(&format!("Content-Length: {}", html.len())),
                    "{page}"
                );
                assert_eq!(
                    (head.contains("text/html"), head.contains("Refresh")),
                    (true, reloads)
                );
            }
        }
        for (uri, is_exempt) in [
            ("/health?a", true),
            ("//%68ealth/a", true),
            ("/health/../a", false),
            ("/a?/health", false),
        ] {
            let refusal = ask(
                &mut rig.connect(),
                protocol,
                &[("REQUEST_URI", uri), GET],
                1400,
            );
            assert_eq!(refusal.is_none(), is_exempt, "{protocol} {uri}");
        }

        holder.reply(cgi::response(protocol, 500));
        assert_eq!(ask(&mut holder, protocol, &[GET, ROOT], 1400), None);
        let response = cgi::response(protocol, 200);
        let (start, end) = response.split_at(30);
        holder.reply(start);
        assert_eq!(rig.in_flight(), 1);
        holder.reply(end);
        let outcomes: Vec<_> = rig.samples().iter().map(|it| it.outcome).collect();
        assert_eq!(
            (rig.in_flight(), &*outcomes),
            (0, &[outcome::FAILED, outcome::ANSWERED][..])
        );

        // A connection that is kept is answered too.
        let mut other = rig.connect();
        assert_eq!(ask(&mut other, protocol, &[GET, ROOT], 1400), None);
        assert!(ask(&mut holder, protocol, &[GET, ROOT], 1400).is_some());
        other.reply(&response);
        rig.samples();
    }
}

#[test]
fn the_client_is_the_remote_address_or_whom_a_listed_proxy_there_names() {
    let lists = format!(
        "proxies = ['{CDN}', '{}']\nblock = ['{BLOCKED}']\n",
        client4(9, 9)
    );
    let mut rig = Rig::serving("auto", "");
    for protocol in PROTOCOLS {
        let is_blocked = |rig: &Rig, from, variables: &Variables<'_>| {
            let refusal = ask(&mut rig.connect_from(from), protocol, variables, 1400);
            refusal.is_some_and(|it| it.starts_with("403 "))
        };
        let (remote, forwarded) = (|it| ("REMOTE_ADDR", it), |it| ("HTTP_X_FORWARDED_FOR", it));
        rig.configure(&(lists.clone() + &service(protocol.as_str(), "")));
        for (mut variables, expected) in [
            ([remote(BLOCKED), forwarded("192.0.2.1")], true),
            ([remote("192.0.2.1"), forwarded(BLOCKED)], false),
            ([remote(CDN), forwarded(BLOCKED)], true),
            ([remote("unix:"), forwarded(BLOCKED)], false),
            ([("HTTP_REMOTE_ADDR", BLOCKED), forwarded(BLOCKED)], false),
            ([remote(CDN), ("HTTP_X_FXXXXRDED_FOR", BLOCKED)], false),
        ] {
            for _either_order in 0..2 {
                assert_eq!(
                    is_blocked(&rig, CLIENT4, &variables),
                    expected,
                    "{protocol} {variables:?}"
                );
                variables.reverse();
            }
        }
        rig.configure(&(lists.clone() + &service("auto", "")));
        assert!(is_blocked(&rig, client4(9, 9), &[remote(BLOCKED)]));
        assert!(!is_blocked(&rig, CLIENT4, &[remote(BLOCKED)]));
    }
}

#[test]
fn in_memory_a_tenant_is_billed_once_however_a_request_is_cut_and_damage_breaks_nothing() {
    let mut random = fastrand::Rng::with_seed(1);
    for protocol in PROTOCOLS.into_iter().cycle().take(600) {
        let cookie = "c".repeat(random.usize(..240));
        let mut variables = [
            GET,
            ROOT,
            ("HTTP_COOKIE", &cookie),
            ("QUERY_STRING", ""),
            ("HTTP_X_API_KEY", "gold"),
            ("HTTP_X_API_KEYS", "x"),
        ];
        random.shuffle(&mut variables);
        let request = cgi::request(
            protocol,
            &variables,
            &b"\x01\x01 body"[..random.usize(..8)],
            random.usize(1..200),
        );
        // That byte would end the client's part of the input.
        if request.contains(&0xff) {
            continue;
        }
        let mut input = [
            &[random.u8(..60)],
            &*request,
            &[0xff],
            &cgi::response(protocol, 200),
        ]
        .concat();
        // Of those lengths, the key is read as a key and not as a host's name.
        input.resize(input.len().next_multiple_of(4), 0);
        assert_eq!(
            send_whole_and_cut(protocol, &input),
            [[0, 1]; 2],
            "{protocol} {input:?}"
        );
        for _ in 0..3 {
            let place = random.usize(..input.len());
            input[place] = random.u8(..);
            cgi::survives(protocol, &input);
        }
    }
}
