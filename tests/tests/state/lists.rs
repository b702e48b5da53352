//! No list file takes protection away, or cuts the host off.

use std::fs;
use std::io::{Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use throttle_tests::{
    CLIENT4, Host, PATIENCE, SERVER4, SmallDisk, Testbed, client4, stderr, wait_until,
};

use crate::{client, is_blocked};

const CONFIG: &str = "block_files = 'feed.txt'\n[metrics]";
const GOOD: &str = "; a feed\n198.19.1.1\n2001:db8:1000:1::/64\n198.19.2.123\n";
const LISTED: [&str; 3] = ["198.19.1.1", "2001:db8:1000:1::1", "198.19.2.123"];

fn faults(host: &Host) -> Vec<String> {
    let faults = client(host).status().unwrap().list_faults;
    faults.into_iter().map(|it| it.message).collect()
}

fn scrape(host: &Host) -> String {
    let mut stream = host.enter(|| TcpStream::connect("127.0.0.1:9464")).unwrap();
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

/// Whether the kernel lets a datagram in. One from the host's own network marks the end.
fn reaches(bed: &Testbed, source: IpAddr) -> bool {
    let receiver = bed.server.enter(|| UdpSocket::bind((SERVER4, 0)).unwrap());
    receiver.set_read_timeout(Some(PATIENCE)).unwrap();
    let send = |from: IpAddr| {
        let socket = bed.client.enter(|| UdpSocket::bind((from, 0)).unwrap());
        socket
            .send_to(b"x", receiver.local_addr().unwrap())
            .unwrap();
    };
    let next = || receiver.recv_from(&mut [0]).unwrap().1.ip();
    send(CLIENT4);
    next();
    send(source);
    send(CLIENT4);
    next() == source
}

#[test]
fn the_last_good_version_outlasts_every_fault_and_a_reboot() {
    let bed = Testbed::new();
    let host = &bed.server;
    let feed = host.write("feed.txt", GOOD);
    let daemon = bed.start(CONFIG);
    let assert_kept = |cause: &str| {
        assert_eq!(LISTED.map(|it| is_blocked(host, it)), [true; 3], "{cause}");
        assert!(!reaches(&bed, client4(1, 1)) && reaches(&bed, client4(2, 12)));
        let status = host.throttle(&["status"]);
        assert!(
            status.contains(cause) && status.contains("last good version"),
            "{status}"
        );
    };
    let damaged: [(&[u8], &str); 8] = [
        (b"", "feed.txt: it is empty"),
        (b"; a feed\n", "feed.txt: it is empty"),
        (
            &GOOD.as_bytes()[..GOOD.len() - 2],
            "feed.txt:4:1: it stops within",
        ),
        (b"198.19.1.1\n198.19.", "feed.txt:2:1: `198.19.`"),
        (b"\x1f\x8b\x08\x00\x00\x00", "feed.txt: it is compressed"),
        (b"198.19.1.1\n\0\0\0\0", "feed.txt: this is not UTF-8"),
        (b"<html>Your IP\n198.19.2.12\n", "begins a web page"),
        (
            b"198.19.2.12\n198.19.0.0/1\n",
            "feed.txt:2:1: `198.19.0.0/1`",
        ),
    ];
    for (text, cause) in damaged {
        fs::write(&feed, text).unwrap();
        let reloaded = host.try_throttle(&["reload"]);
        assert!(
            reloaded.status.success() && stderr(&reloaded).contains(cause),
            "{reloaded:?}"
        );
        assert_kept(cause);
        wait_until("the log to say so", || daemon.log().contains(cause));
    }
    let series = format!(
        "throttle_list_file_fault{{file=\"{}\",line=\"2\"}} 1",
        feed.display()
    );
    wait_until("the metric", || scrape(host).contains(&series));

    daemon.stop();
    fs::remove_file(&feed).unwrap();
    let _daemon = bed.start(CONFIG);
    assert_kept("feed.txt: cannot read it");
    fs::write(&feed, damaged[2].0).unwrap();
    host.throttle(&["restart"]);
    assert_kept(damaged[2].1);

    for (sound, blocked) in [
        (GOOD.trim_end(), true),
        ("198.19.2.12\n", false),
        ("# end", false),
    ] {
        fs::write(&feed, sound).unwrap();
        host.throttle(&["reload"]);
        assert_eq!(faults(host), [""; 0], "{sound}");
        assert_eq!(reaches(&bed, client4(1, 1)), !blocked, "{sound}");
    }
}

#[test]
fn with_no_good_version_the_good_lines_are_in_force_and_stay() {
    let bed = Testbed::new();
    let host = &bed.server;
    let feed = host.write("feed.txt", GOOD);
    bed.start(CONFIG).stop();
    for stored in fs::read_dir(host.state_dir().join("lists")).unwrap() {
        let path = stored.unwrap().path();
        let bytes = fs::read(&path).unwrap();
        fs::write(path, &bytes[..bytes.len() - 5]).unwrap();
    }
    fs::write(
        &feed,
        "198.19.3.1\n192.0.2.57203.0.113.10\n198.19.3.2,allow\n198.19.3.3\n",
    )
    .unwrap();
    let blocked = || [1, 2, 3].map(|it| !reaches(&bed, client4(3, it)));
    let daemon = bed.start(CONFIG);
    assert_eq!(blocked(), [true, false, true]);
    assert!(faults(host)[0].contains("feed.txt:2:1") && faults(host)[0].contains("good lines"));
    assert!(daemon.log().contains("it is damaged"));
    daemon.stop();
    fs::write(&feed, "").unwrap();
    let _daemon = bed.start(CONFIG);
    assert_eq!(blocked(), [true, false, true]);
}

#[test]
fn an_allow_file_is_kept_too_and_the_rest_of_a_reload_takes_hold() {
    const ONLY_PARTNERS: &str = "block = '198.19.0.0/16'\nallow_files = 'partners.txt'";
    let bed = Testbed::new();
    let host = &bed.server;
    host.write("partners.txt", "198.19.1.0/24\n");
    let _daemon = bed.start(ONLY_PARTNERS);
    for text in ["", "0.0.0.0/0\n", "ip,action\n198.19.2.0/24,deny\n"] {
        host.write("partners.txt", text);
        host.throttle(&["reload"]);
        assert_eq!(
            [1, 2].map(|it| reaches(&bed, client4(it, 1))),
            [true, false],
            "{text}"
        );
    }
    host.configure(&format!("{ONLY_PARTNERS}\nallow = '198.19.2.1'"));
    host.throttle(&["reload"]);
    assert!(reaches(&bed, client4(2, 1)));

    host.configure("");
    host.throttle(&["reload"]);
    assert_eq!(
        fs::read_dir(host.state_dir().join("lists"))
            .unwrap()
            .count(),
        0
    );
}

#[test]
fn a_file_that_outgrows_the_table_is_held_back_alone() {
    let bed = Testbed::new();
    let host = &bed.server;
    host.write("feed.txt", GOOD);
    host.write("other.txt", "198.19.4.1\n");
    let _daemon = bed.start("block_files = ['feed.txt', 'other.txt']");
    // Each range is 126 prefixes.
    let range = |it| format!("2001:db8:2000:{it:x}::1-2001:db8:2000:{it:x}:ffff:ffff:ffff:fffe\n");
    host.write("feed.txt", (0..8400).map(range).collect::<String>());
    host.write("other.txt", "198.19.4.2\n");
    host.throttle(&["reload"]);
    assert!(
        matches!(&faults(host)[..], [only] if only.contains("feed.txt: the list files hold too many"))
    );
    assert_eq!(
        ["198.19.1.1", "198.19.4.1", "198.19.4.2"].map(|it| is_blocked(host, it)),
        [true, false, true]
    );
}

#[test]
fn a_full_disk_keeps_no_list_from_taking_hold() {
    let bed = Testbed::new();
    let host = &bed.server;
    let disk = SmallDisk::at(&host.state_dir());
    host.write("feed.txt", GOOD);
    let _daemon = bed.start(CONFIG);
    disk.fill();
    host.write("feed.txt", "198.19.4.1\n");
    assert!(stderr(&host.try_throttle(&["reload"])).contains("no good copy"));
    assert!(!reaches(&bed, client4(4, 1)));
    disk.make_room();
    assert!(!stderr(&host.try_throttle(&["reload"])).contains("no good copy"));
}

#[test]
fn the_hosts_own_networks_and_its_proxies_stay_reachable() {
    let bed = Testbed::new();
    let host = &bed.server;
    host.write(
        "feed.txt",
        "198.18.0.0/15\n198.18.0.2\n127.0.0.0/8\n2001:db8::/32\n",
    );
    let _daemon = bed.start(
        "interfaces = ['srv0', 'lo']\nblock_files = 'feed.txt'\nproxies = '198.19.1.0/24'\nblock = '198.19.1.9'",
    );
    let sources = [client4(1, 1), client4(1, 9), client4(2, 1)];
    assert_eq!(sources.map(|it| reaches(&bed, it)), [true, false, false]);
    host.enter(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        TcpStream::connect_timeout(&listener.local_addr().unwrap(), Duration::from_secs(5))
            .unwrap();
    });
    let checked = host.throttle(&["check", host.config_path().to_str().unwrap()]);
    for said in [host.throttle(&["status"]), checked] {
        for line in [
            "own 198.18.0.0/24 stays reachable, although `block_files` holds 198.18.0.0/15",
            "own 2001:db8::/64 stays reachable",
            "own 127.0.0.0/8 stays reachable",
            "the proxy 198.19.1.0/24 stays reachable",
        ] {
            assert!(said.contains(line), "{said}");
        }
    }
    assert_eq!(client(host).status().unwrap().warnings, [""; 0]);

    host.throttle(&["set", "proxies", "198.19.2.1"]);
    assert_eq!(sources.map(|it| reaches(&bed, it)), [false, false, true]);
    host.ip("address add 198.19.5.1/24 dev lo");
    wait_until("the new network to be spared", || {
        !is_blocked(host, "198.19.5.7")
    });
}
