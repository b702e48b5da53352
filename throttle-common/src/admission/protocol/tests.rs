use std::net::IpAddr;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;
use crate::admission::credential::digest;
use crate::admission::layout::records::Service;
use crate::admission::layout::rules::{Origin, ServiceRules, proxy};
use crate::{address::Address, hash::Key};

const SECRET: Key = Key([
    0x9e37_79b9,
    0x51ed_2701_9e37_79b9,
    0x7f4a_7c15,
    0x2545_f491_4f6c_dd1d,
]);
const PASSTHROUGH: &str = "10.0.0.2";
const PROXY: &str = "10.0.0.1";
const GOLD: u16 = 7;

#[derive(Clone, Copy)]
enum Grammar {
    Requests,
    Responses,
    ClientRecords,
    ServerRecords,
}

struct Segment<'a>(&'a [u8], ServiceRules);

impl Source for Segment<'_> {
    fn load(&self, offset: u32, length: u32, window: &mut Window) -> Option<()> {
        let bytes = &self.0[offset as usize..][..length as usize];
        bytemuck::bytes_of_mut(window)[..bytes.len()].copy_from_slice(bytes);
        Some(())
    }

    fn rules(&self) -> &ServiceRules {
        &self.1
    }

    fn service(&self) -> Option<&Service> {
        None
    }

    fn secret(&self) -> &Key {
        &SECRET
    }

    fn now_ns(&self) -> u64 {
        0
    }

    fn tenant_of(&self, found: u64) -> u16 {
        GOLD * u16::from(found == digest(&SECRET, false, b"gold-key"))
    }

    fn origin_of(&self, address: &Address) -> Origin {
        let proxy = match IpAddr::from(*address).to_string().as_str() {
            PROXY => proxy::SETS_HEADERS,
            PASSTHROUGH => proxy::PASSES_HEADERS,
            _ => proxy::NONE,
        };
        Origin { tenant: 0, proxy }
    }

    fn classify(&self, _method: u32, _path: &mut Path, _class: &mut Classified) {}
}

/// Only reads: a reader that is lost stays so, and does not guess where the next message starts.
fn feed(scan: &mut Scan, grammar: Grammar, uses_forwarded: bool, bytes: &[u8]) {
    let mut conversation = Conversation::zeroed();
    let (side, speaks) = match grammar {
        Grammar::Requests => (Side::Client, Speaks::Http1),
        Grammar::Responses => (Side::Server, Speaks::Http1),
        Grammar::ClientRecords => (Side::Client, Speaks::Tls),
        Grammar::ServerRecords => (Side::Server, Speaks::Tls),
    };
    (conversation.client, conversation.server) = match side {
        Side::Client => (scan.reader, scan.peer),
        Side::Server => (scan.peer, scan.reader),
    };
    conversation.head = scan.head;
    scan.begin(&conversation, side, 0, bytes.len() as u32);
    scan.begin_batch(true, true);
    scan.grammar = speaks;
    scan.path.forget();
    let rules = ServiceRules {
        tenant_header: crate::padded(b"x-api-key"),
        uses_forwarded: uses_forwarded.into(),
        ..ServiceRules::zeroed()
    };
    assert!((0..=bytes.len()).any(|_| !scan.step(&Segment(bytes, rules))));
}

/// Reads `stream` in segments that end at `cuts`.
fn read_with(grammar: Grammar, uses_forwarded: bool, stream: &[u8], cuts: &[Index]) -> Scan {
    let mut scan = Scan::zeroed();
    let mut ends: Vec<_> = cuts.iter().map(|cut| cut.index(stream.len())).collect();
    ends.extend([0, stream.len()]);
    ends.sort_unstable();
    for pair in ends.windows(2) {
        feed(
            &mut scan,
            grammar,
            uses_forwarded,
            &stream[pair[0]..pair[1]],
        );
    }
    scan
}

fn read(grammar: Grammar, stream: impl AsRef<[u8]>, cuts: &[Index]) -> Scan {
    read_with(grammar, false, stream.as_ref(), cuts)
}

fn target(target: &str) -> Path {
    let head = format!("GET {target} HTTP/1.1\r\n\r\n");
    read(Grammar::Requests, head, &[]).path
}

fn text(bytes: &[u8]) -> String {
    let text = bytes.split(|byte| *byte == 0).next().unwrap();
    String::from_utf8_lossy(text).into_owned()
}

fn path_of(written: &str) -> Option<String> {
    let path = target(written);
    Some(text(
        &path.query.key.path[..path.readable_length()? as usize],
    ))
}

fn client_in(fields: &str, uses_forwarded: bool, cuts: &[Index]) -> Option<IpAddr> {
    let head = format!("GET / HTTP/1.1\r\n{fields}\r\n\r\n");
    let head = read_with(Grammar::Requests, uses_forwarded, head.as_bytes(), cuts).head;
    head.is_forwarded.then(|| head.forwarded.into())
}

fn client_of(forwarded_for: &str, cuts: &[Index]) -> Option<IpAddr> {
    client_in(&format!("X-FORWARDED-for: {forwarded_for}"), false, cuts)
}

fn cuts() -> impl Strategy<Value = Vec<Index>> {
    prop::collection::vec(any::<Index>(), 0..12)
}

/// The header fields and body of a message. Bodies look like heads, to tempt the reader.
fn rest_of_message() -> impl Strategy<Value = String> {
    let body = "(GET / HTTP/1\\.1\r\n\r\n|HTTP/1\\.1 200 OK\r\n|0\r\n|[a-z]{1,90}){1,4}";
    let sized = ("(?i-u:content-length): {0,2}", body)
        .prop_map(|(name, body)| format!("{name}{}\r\n\r\n{body}", body.len()));
    let chunk = (body, "(;x=y)?")
        .prop_map(|(data, extension)| format!("{:X}{extension}\r\n{data}\r\n", data.len()));
    let name = "(?i-u:transfer-encoding: (gzip, )?chunked)";
    let chunked = (
        name,
        prop::collection::vec(chunk, 0..3),
        "(Trailer: x\r\n)?",
    )
        .prop_map(|(name, chunks, trailer)| {
            format!("{name}\r\n\r\n{}0\r\n{trailer}\r\n", chunks.concat())
        });
    let decoys = "((Content-Lengthy|Content|TE|X-Api|[A-Za-z]{1,70}): [ -~]{0,300}\r\n){0,4}";
    (decoys, prop_oneof![sized, chunked]).prop_map(|(fields, framed)| fields + &framed)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn messages_are_counted_however_the_stream_is_cut(
        messages in prop::collection::vec(rest_of_message(), 1..5),
        cuts in cuts(),
    ) {
        for (grammar, start) in [
            (Grammar::Requests, "POST /a?b HTTP/1.1\r\n"),
            (Grammar::Responses, "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.0 200 OK\r\n"),
        ] {
            let stream = format!("{start}{}", messages.join(start));
            let reader = read(grammar, &stream, &cuts).reader;
            prop_assert_eq!((reader.count as usize, reader.state), (messages.len(), State::Idle));
            let cut_short = read(grammar, &stream[..stream.len() - 1], &cuts).reader;
            prop_assert_ne!(cut_short.state, State::Idle);
        }
    }

    #[test]
    fn words_are_read_as_their_bytes_are(
        fields in "((?i-u:content-length|transfer-encoding|x-api-key|x-forwarded-for|content-|x-api-ke)\
            (\0|y|\r\n| )??:? ?(7|chunked|gold-key|GOLD-KEY|gold-keys|192\\.0\\.2\\.66)\r?\n){1,6}",
    ) {
        for (grammar, start) in [
            (Grammar::Requests, "POST / HTTP/1.1\r\n"),
            (Grammar::Responses, "HTTP/1.1 200 OK\r\n"),
        ] {
            let stream = format!("{start}{fields}\r\n");
            let [by_words, by_bytes] = [stream.len(), 1].map(|segment_bytes| {
                let mut scan = Scan::zeroed();
                for segment in stream.as_bytes().chunks(segment_bytes) {
                    feed(&mut scan, grammar, false, segment);
                }
                let Scan { reader, head, .. } = scan;
                (reader.state, reader.count, reader.remaining, head.tenant, head.is_forwarded)
            });
            prop_assert_eq!(by_words, by_bytes);
        }
    }

    #[test]
    fn a_key_is_found_behind_any_padding_and_decoys(
        padding in "([A-Za-z-]{1,20}: [ -~]{0,2000}\r\n){0,6}",
        name in "(?i-u:x-api-key)",
        cuts in cuts(),
    ) {
        let head = format!(
            "GET / HTTP/1.1\r\nX-Api-Key: decoy\r\n{padding}{name}:  gold-key \r\n{name}: x\r\n\r\n"
        );
        prop_assert_eq!(read(Grammar::Requests, head, &cuts).head.tenant, GOLD);
    }

    #[test]
    fn a_forwarded_address_reads_as_the_standard_library_writes_it(
        address in prop_oneof![
            any::<IpAddr>(),
            any::<[u16; 8]>().prop_map(|groups| groups.map(|it| it * (it % 2)).into()),
        ],
        port in any::<Option<u16>>(),
        cuts in cuts(),
    ) {
        let text = match port {
            Some(port) => std::net::SocketAddr::new(address, port).to_string(),
            None => address.to_string(),
        };
        let list = format!("192.0.2.66, {text} ,{PROXY}");
        prop_assert_eq!(client_of(&list, &cuts), Some(address.to_canonical()));
    }

    #[test]
    fn any_bytes_are_read_in_a_step_each_and_are_no_request(
        start in "(GET x|HTTP/1\\.1 200 \r\nRetry-After:|\x17\x03\x03)?",
        noise in prop::collection::vec(any::<u8>(), 1..600),
        cuts in cuts(),
    ) {
        let stream = [start.as_bytes(), &noise].concat();
        for grammar in [Grammar::Responses, Grammar::ClientRecords, Grammar::ServerRecords] {
            read(grammar, &stream, &cuts);
        }
        prop_assert_eq!(read(Grammar::Requests, &stream, &cuts).reader.count, 0);
    }

    #[test]
    fn records_are_followed_however_the_stream_is_cut(
        lengths in prop::collection::vec(0..600_u16, 1..6),
        cuts in cuts(),
    ) {
        let record = |length: &u16| {
            [&[23, 3, 3], &length.to_be_bytes()[..], &vec![23; usize::from(*length)]].concat()
        };
        let stream: Vec<u8> = lengths.iter().flat_map(record).collect();
        let reader = read(Grammar::ClientRecords, stream, &cuts).reader;
        prop_assert_eq!((reader.state, reader.position), (State::Idle, 0));
    }
}

#[test]
fn other_protocols_are_not_requests() {
    for line in [
        "PRI * HTTP/2.0\r\n",
        "GET /key\r\n",
        "SET a b\r\n",
        "EHLO example.org\r\n",
        "OPTIONS /media RTSP/1.0\r\n",
        "SSH-2.0-x\r\n",
    ] {
        let reader = read(Grammar::Requests, line, &[]).reader;
        assert_eq!((reader.count, reader.state), (0, State::Lost), "{line}");
    }
}

#[test]
fn a_response_without_a_body_ends_at_its_head() {
    let requests = "HEAD / HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\n\r\n";
    let mut scan = Scan::zeroed();
    scan.peer = read(Grammar::Requests, requests, &[]).reader;
    for (status, state) in [
        (200, State::Idle),
        (304, State::Idle),
        (204, State::Idle),
        (200, State::Body),
    ] {
        let head = format!("HTTP/1.1 {status} X\r\nContent-Length: 5\r\n\r\n");
        feed(&mut scan, Grammar::Responses, false, head.as_bytes());
        assert_eq!((scan.reader.state, scan.found.status), (state, status));
    }
}

#[test]
fn a_response_whose_end_cannot_be_known_is_never_complete() {
    for fields in [
        "",
        "Content-Length: 1, 1\r\n",
        "Content-Length: 99999999999999999999999\r\n",
        "Content-Length: 0\r\nTransfer-Encoding: gzip\r\n",
    ] {
        let scan = read(
            Grammar::Responses,
            format!("HTTP/1.1 200 OK\r\n{fields}\r\n"),
            &[],
        );
        let is_open_ended = scan.reader.state == State::Lost || scan.reader.lasts_until_close();
        assert!(is_open_ended, "{fields}");
    }
}

#[test]
fn a_path_has_one_spelling_or_none() {
    for target in [
        "/a/b",
        "//a///b?c/../d",
        "/%61%2Fb",
        "/a/b#x",
        "http://host/a/b",
        "HTTPS://[::1]:80/a/b?c",
    ] {
        assert_eq!(path_of(target).unwrap(), "/a/b", "{target}");
    }
    assert_eq!(path_of("/.well-known/...").unwrap(), "/.well-known/...");
    assert_eq!(path_of("http://host").unwrap(), "/");
    let long = format!("/{}", "a".repeat(300));
    assert_eq!(path_of(&long).unwrap(), long[..96]);
    for target in [
        "/a/../b",
        "/a/%2e%2E",
        "/./a",
        "/a/..;/b",
        "/a\\b",
        "/%zz",
        "/%2",
        "*",
        "host:443",
        "ftp://host/a",
        "xhttp://host/a",
        "http://host?/a",
        "http://host\\/a",
        "http://host/a/../b",
    ] {
        assert_eq!(path_of(target), None, "{target}");
    }
    assert_eq!(path_of(&format!("{long}/../b")), None);
}

#[test]
fn what_is_no_address_vouches_for_nobody() {
    for entry in [
        "unknown",
        "",
        "1.2.3",
        "1.2.3.256",
        "1.2.3.4.5",
        "1.2.3.a",
        "1::2::3",
        "1:2:3",
    ] {
        assert_eq!(
            client_of(&format!("192.0.2.66, {entry}"), &[]),
            None,
            "{entry}"
        );
    }
}

#[test]
fn retry_after_is_kept_as_it_was_written() {
    let date = "Sat, 26 Dec 2026 07:28:00 GMT";
    let scan = read(
        Grammar::Responses,
        format!("HTTP/1.1 429 X\r\nretry-after:  {date}\r\n"),
        &[],
    );
    assert_eq!(
        bytemuck::bytes_of(&scan.events.retry_after),
        crate::padded::<32>(date.as_bytes())
    );
}

#[test]
fn parameters_are_no_part_of_a_path() {
    for target in ["/a;s=1/b", "/a/b;jsessionid=9?x", "/;x/a;/b;", "/a;x%2Fb"] {
        assert_eq!(path_of(target).unwrap(), "/a/b", "{target}");
    }
    for target in ["/a;x/../b", "/a;%2f..%2fb", "/a%00/b"] {
        assert_eq!(path_of(target), None, "{target}");
    }
}

#[test]
fn a_shape_keeps_names_and_hides_identifiers() {
    for (written, shape) in [
        ("/", "/"),
        ("/items/17?page=2", "/items/*"),
        ("/static/9.css", "/static/*"),
        ("/v2/oauth2/token", "/v2/oauth2/token"),
        ("/u/a@b.c/orders/", "/u/*/orders/"),
        ("/d/f47ac10b-58cc/x", "/d/*/x"),
        ("/a/b/c/d/e/f/g", "/a/b/c/d/e"),
    ] {
        let mut found = target(written).shape;
        assert_eq!(text(bytemuck::bytes_of(found.text())), shape);
    }
    assert_eq!(target("/a/1").shape.hash(), target("/a/2345").shape.hash());
    assert_ne!(target("/a/b").shape.hash(), target("/a/c").shape.hash());
}

#[test]
fn forwarded_is_read_only_in_place_of_x_forwarded_for() {
    let both = "X-Forwarded-For: 192.0.2.1\r\nForwarded: for=192.0.2.2";
    assert_eq!(client_in(both, false, &[]), "192.0.2.1".parse().ok());
    assert_eq!(client_in(both, true, &[]), "192.0.2.2".parse().ok());
    for (value, client) in [
        (
            "proto=https; For=\"[2001:db8::7]:443\";by=10.9.9.9",
            "2001:db8::7",
        ),
        (
            "for=192.0.2.66, for=\"192.0.2.7:80\", for=10.0.0.1",
            "192.0.2.7",
        ),
        ("for=\"192.0.2.66, for=192.0.2.7", "192.0.2.7"),
        ("for=192.0.2.66, for=_hidden", ""),
        ("for=192.0.2.66, by=192.0.2.7", ""),
        ("notfor=192.0.2.66", ""),
    ] {
        let found = client_in(&format!("Forwarded: {value}"), true, &[]);
        assert_eq!(found, client.parse().ok(), "{value}");
    }
}

#[test]
fn nothing_is_believed_past_a_balancer_that_passes_headers_through() {
    let list = format!("192.0.2.66, {PASSTHROUGH}, {PROXY}");
    assert_eq!(client_of(&list, &[]), PASSTHROUGH.parse().ok());
}
