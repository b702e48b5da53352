//! The page that a refused browser gets.

use throttle_tests::packet::{ACK, FIN};
use throttle_tests::{CLIENT4, CLIENT6, wait_for};

use crate::rig::{Connection, GET, Rig, Written, past, service};

const ACCEPT: &str = "Accept: text/html,application/xhtml+xml,*/*;q=0.8\r\n";

fn request(method: &str, fields: &str) -> String {
    format!("{method} / HTTP/1.1\r\nHost: a\r\n{fields}\r\n")
}

fn cookie() -> String {
    format!("Cookie: {}\r\n", "c".repeat(3000))
}

fn field<'a>(reply: &'a str, name: &str) -> Option<&'a str> {
    let mut head = reply.lines().take_while(|line| !line.is_empty());
    head.find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
}

/// The HTML of a page, which must be well framed and not to be cached.
#[track_caller]
fn html(reply: &str) -> &str {
    let body = reply.split_once("\r\n\r\n").unwrap().1;
    let found = ["Content-Type", "Content-Length", "Cache-Control"].map(|it| field(reply, it));
    let length = body.len().to_string();
    assert_eq!(
        found,
        ["text/html; charset=utf-8", &length, "no-store"].map(Some)
    );
    body
}

/// Sends segments until one draws the reply. Those before it pass, or are acknowledged.
#[track_caller]
fn send_cut(connection: &mut Connection<'_>, request: &str, size: usize) -> Written {
    for piece in request.as_bytes().chunks(size) {
        let fate = connection.client_says(ACK, piece);
        if fate.is_passed() {
            continue;
        }
        let answer = fate.answer();
        assert_eq!(answer.tcp.acknowledgment_number, connection.client_next);
        assert_eq!(answer.tcp.sequence_number, connection.server_next);
        assert_eq!(answer.tcp.fin, !answer.text.is_empty());
        if answer.tcp.fin {
            return answer;
        }
    }
    panic!("no reply");
}

#[test]
fn only_a_browser_gets_a_page_and_only_its_get_reloads() {
    let rig = Rig::serving("auto", "");
    let _other = rig.fill();
    for client in [CLIENT4, CLIENT6] {
        let reply = |method, fields| {
            let fate = rig.connect_from(client).send(request(method, fields));
            fate.answer().text
        };
        let page = reply("GET", ACCEPT);
        assert!(page.starts_with("HTTP/1.1 503 ") && html(&page).contains("try again by itself"));
        assert_eq!(
            field(&page, "Refresh").unwrap(),
            field(&page, "Retry-After").unwrap()
        );
        for method in ["POST", "PUT", "DELETE"] {
            let page = reply(method, ACCEPT);
            assert!(html(&page).contains("will not be sent again"));
            assert!(!page.to_lowercase().contains("refresh") && !page.contains("<script"));
        }
        assert!(reply("HEAD", ACCEPT).ends_with("\r\n\r\n"));
        for fields in ["", "Accept: */*\r\n", "Accept: text/html;q=0\r\n"] {
            let text = reply("GET", fields);
            assert!(text.ends_with("\r\n\r\nserver busy\n") && !text.contains("Refresh"));
        }
    }
}

#[test]
fn a_quota_has_the_page_too_and_a_block_does_not() {
    let rig = Rig::new(&format!(
        "proxies = '{CLIENT4}'\nblock = '192.0.2.7'\n{}\n\
         [[tenant]]\nname = 't'\nsources = '192.0.2.8'\nrequests = '1/h'",
        service("http", "cors = false")
    ));
    let from = |client| request("GET", &format!("{ACCEPT}X-Forwarded-For: {client}\r\n"));
    assert_eq!(rig.connect().ask(&from("192.0.2.8")), 200);
    let page = rig.connect().send(from("192.0.2.8")).answer().text;
    assert!(page.starts_with("HTTP/1.1 429 ") && html(&page).contains("busy"));
    assert!(field(&page, "Refresh").unwrap().parse::<u32>().unwrap() > 3000);
    assert!(!page.contains("Access-Control"));
    let blocked = rig.connect().send(from("192.0.2.7")).answer().text;
    assert!(blocked.ends_with("\r\n\r\nblocked\n") && !blocked.contains("Refresh"));
}

/// A proxy's request is refused at its last segment, and anyone else's at the first.
#[test]
fn accept_is_found_in_whichever_segment_it_lies() {
    let rig = Rig::new(&format!("proxies = '{CLIENT4}'\n{}", service("http", "")));
    let _other = rig.fill();
    let early = request("GET", &(ACCEPT.to_owned() + &cookie()));
    let late = request("GET", &(cookie() + ACCEPT));
    let never = request("GET", &cookie());
    let accept_at = late.find(ACCEPT).unwrap();
    for client in [CLIENT4, CLIENT6] {
        let reply = |head, size| send_cut(&mut rig.connect_from(client), head, size).text;
        for size in [536, 1448] {
            assert!(html(&reply(&early, size)).contains("busy"));
            assert!(html(&reply(&late, size)).contains("busy"));
            assert!(reply(&never, size).ends_with("server busy\n"));
        }
        for size in accept_at - 2..accept_at + 20 {
            assert!(html(&reply(&late, size)).contains("busy"));
        }
    }

    // What one request accepted says nothing of the next.
    rig.set_limit(0);
    let mut reused = rig.connect();
    reused.send(&early[..1000]);
    assert_eq!(reused.ask(&early[1000..]), 200);
    rig.set_limit(1);
    assert!(reused.send(GET).answer().text.ends_with("server busy\n"));
}

#[test]
fn the_wait_for_accept_survives_disorder_and_has_an_end() {
    let rig = Rig::serving("http", "");
    let _other = rig.fill();
    let head = request("GET", &(cookie() + ACCEPT));
    let waiting = || {
        let mut connection = rig.connect();
        assert!(connection.send(&head[..1000]).answer().text.is_empty());
        connection
    };

    let mut connection = waiting();
    let mut ahead = connection.clone();
    ahead.client_next = ahead.client_next.wrapping_add(1000);
    assert!(ahead.send(&head[2000..]).is_dropped());
    connection.client_next = connection.client_next.wrapping_sub(1000);
    assert!(html(&send_cut(&mut connection, &head, 1200).text).contains("busy"));

    let closed = waiting().client_says(FIN | ACK, b"").answer();
    let endless = send_cut(&mut waiting(), &"c".repeat(20_000), 3000);
    let slow = rig.connect().send(&head[..100]).answer();
    for reply in [closed, endless, slow] {
        assert!(reply.text.ends_with("server busy\n"));
    }
}

#[test]
fn a_page_that_never_arrives_gives_way_to_the_plain_reply_and_either_ends_the_connection() {
    let rig = Rig::serving("http", "");
    let _other = rig.fill();
    let head = request("GET", ACCEPT);
    let send_again = |connection: &Connection<'_>| connection.clone().send(&head).answer().text;
    let connections = [rig.connect(), rig.connect()];
    let pages = connections.each_ref().map(send_again);
    assert!(html(&pages[0]).contains("busy"));
    assert_eq!(send_again(&connections[0]), pages[0]);
    let plain = connections.each_ref().map(|connection| {
        wait_for("the plain reply", || {
            Some(send_again(connection)).filter(|it| it.ends_with("server busy\n"))
        })
    });

    for (mut connection, taken) in connections.into_iter().zip([&pages[0], &plain[1]]) {
        connection.client_next = past(connection.client_next, ACK, head.as_bytes());
        connection.server_next = past(connection.server_next, FIN, taken.as_bytes());
        let last = connection.client_says(FIN | ACK, b"").answer();
        assert_eq!(last.tcp.sequence_number, connection.server_next);
        assert_eq!(last.text, "");
    }
    assert_eq!(rig.flows(), 1);
}
