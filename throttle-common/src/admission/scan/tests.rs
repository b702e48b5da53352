use std::net::IpAddr;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;
use crate::admission::credential::digest;

const SECRET: Key = Key([
    0x9e37_79b9,
    0x51ed_2701_9e37_79b9,
    0x7f4a_7c15,
    0x2545_f491_4f6c_dd1d,
]);
const TENANT_HEADER: [u8; MAX_HEADER_NAME_BYTES] = crate::padded(b"x-api-key");
const PROXY: &str = "10.0.0.1";
const GOLD: u16 = 7;

struct Segment<'a>(&'a [u8]);

impl Source for Segment<'_> {
    fn load(&self, offset: u32, length: u32, window: &mut Window) -> Option<()> {
        let bytes = &self.0[offset as usize..][..length as usize];
        bytemuck::bytes_of_mut(window)[..bytes.len()].copy_from_slice(bytes);
        Some(())
    }

    fn tenant_header(&self) -> &[u8; MAX_HEADER_NAME_BYTES] {
        &TENANT_HEADER
    }

    fn tenant_header_is_host(&self) -> bool {
        false
    }

    fn secret(&self) -> &Key {
        &SECRET
    }

    fn tenant_of(&self, found: u64) -> u16 {
        GOLD * u16::from(found == digest(&SECRET, false, b"gold-key"))
    }

    fn origin_of(&self, address: &Address) -> Origin {
        let is_proxy = (IpAddr::from(*address).to_string() == PROXY).into();
        Origin {
            tenant: 0,
            is_proxy,
        }
    }
}

fn feed(scan: &mut Scan, grammar: Grammar, bytes: &[u8]) {
    scan.begin(grammar, 0, bytes.len() as u32);
    assert!((0..=bytes.len()).any(|_| !scan.step(&Segment(bytes))));
    scan.finish();
}

/// Reads `stream` in segments that end at `cuts`.
fn read(grammar: Grammar, stream: impl AsRef<[u8]>, cuts: &[Index]) -> Scan {
    let (stream, mut scan) = (stream.as_ref(), Scan::zeroed());
    scan.is_from_proxy = true;
    let mut ends: Vec<_> = cuts.iter().map(|cut| cut.index(stream.len())).collect();
    ends.extend([0, stream.len()]);
    ends.sort_unstable();
    for pair in ends.windows(2) {
        feed(&mut scan, grammar, &stream[pair[0]..pair[1]]);
    }
    scan
}

fn path_of(target: &str) -> Option<String> {
    let scan = read(
        Grammar::Requests,
        format!("GET {target} HTTP/1.1\r\n\r\n"),
        &[],
    );
    let length = scan.path.readable_length()? as usize;
    Some(String::from_utf8(scan.path.query.key.path[..length].to_vec()).unwrap())
}

fn client_of(forwarded_for: &str, cuts: &[Index]) -> Option<IpAddr> {
    let head = format!("GET / HTTP/1.1\r\nX-FORWARDED-for: {forwarded_for}\r\n\r\n");
    let identity = read(Grammar::Requests, head, cuts).identity;
    identity.is_forwarded.then(|| identity.forwarded.into())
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
    fn a_key_is_found_behind_any_padding_and_decoys(
        padding in "([A-Za-z-]{1,20}: [ -~]{0,2000}\r\n){0,6}",
        name in "(?i-u:x-api-key)",
        cuts in cuts(),
    ) {
        let head = format!(
            "GET / HTTP/1.1\r\nX-Api-Key: decoy\r\n{padding}{name}:  gold-key \r\n{name}: x\r\n\r\n"
        );
        prop_assert_eq!(read(Grammar::Requests, head, &cuts).identity.tenant, GOLD);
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
        feed(&mut scan, Grammar::Responses, head.as_bytes());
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
        assert_eq!(scan.reader.state, State::Lost, "{fields}");
    }
}

#[test]
fn a_path_has_one_spelling_or_none() {
    for target in ["/a/b", "//a///b?c/../d", "/%61%2Fb", "/a/b#x"] {
        assert_eq!(path_of(target).unwrap(), "/a/b", "{target}");
    }
    assert_eq!(path_of("/.well-known/...").unwrap(), "/.well-known/...");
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
    ] {
        assert_eq!(path_of(target), None, "{target}");
    }
    assert_eq!(path_of("http://host/a"), None);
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
        bytemuck::bytes_of(&scan.found.retry_after),
        crate::padded::<32>(date.as_bytes())
    );
}
