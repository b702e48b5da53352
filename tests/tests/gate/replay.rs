//! `throttle replay`, on captures of every form.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Output};

use serde_json::{Value, json};
use throttle_tests::{CLIENT4, CLIENT6, Packet, SERVER4, binary, stderr, stdout};

use crate::rig::{Connection, udp};

const CONFIG: &str = "[per_source]\npackets = { rate = \"10/s\", burst = 2 }";
const NOBODY: u32 = 65_534;
const ETHERNET: u32 = 1;
const RAW: u32 = 101;
const SLL: u32 = 113;
const SLL2: u32 = 276;
const EPOCH_MS: u64 = 1_700_000_000_000;

#[derive(Clone, Copy, Debug)]
struct Form {
    is_pcapng: bool,
    is_big_endian: bool,
    is_nanoseconds: bool,
    link: u32,
}

const PLAIN: Form = Form {
    is_pcapng: false,
    is_big_endian: false,
    is_nanoseconds: false,
    link: ETHERNET,
};

impl Form {
    /// Each packet comes with its time in milliseconds.
    fn write(self, packets: &[(u64, Packet)]) -> Vec<u8> {
        let per_second: u64 = if self.is_nanoseconds {
            1_000_000_000
        } else {
            1_000_000
        };
        let mut file = self.header();
        for (milliseconds, packet) in packets {
            let ticks = (EPOCH_MS + milliseconds) * (per_second / 1000);
            let frame = self.frame(packet);
            let length = frame.len() as u32;
            file.extend(if self.is_pcapng {
                let fields = [0, (ticks >> 32) as u32, ticks as u32, length, length];
                self.block(6, [self.words(&fields), frame].concat())
            } else {
                let fields = [
                    (ticks / per_second) as u32,
                    (ticks % per_second) as u32,
                    length,
                    length,
                ];
                [self.words(&fields), frame].concat()
            });
        }
        file
    }

    fn header(self) -> Vec<u8> {
        if !self.is_pcapng {
            let magic = if self.is_nanoseconds {
                0xa1b2_3c4d
            } else {
                0xa1b2_c3d4
            };
            return self.words(&[magic, self.halves(2, 4), 0, 0, 65_535, self.link]);
        }
        let section = self.words(&[0x1a2b_3c4d, self.halves(1, 0), u32::MAX, u32::MAX]);
        let mut interface = self.words(&[self.halves(self.link, 0), 65_535, self.halves(9, 1)]);
        interface.extend([if self.is_nanoseconds { 9 } else { 6 }, 0, 0, 0, 0, 0, 0, 0]);
        [self.block(0x0a0d_0d0a, section), self.block(1, interface)].concat()
    }

    fn frame(self, packet: &Packet) -> Vec<u8> {
        let (frame, ip) = (packet.frame(), packet.ip());
        match self.link {
            RAW => ip,
            SLL => [&[0; 14], &frame[12..]].concat(),
            SLL2 => [&frame[12..14], &[0; 18], &ip].concat(),
            _ => frame,
        }
    }

    fn block(self, kind: u32, mut body: Vec<u8>) -> Vec<u8> {
        body.resize(body.len().next_multiple_of(4), 0);
        let length = body.len() as u32 + 12;
        [self.words(&[kind, length]), body, self.words(&[length])].concat()
    }

    fn halves(self, first: u32, second: u32) -> u32 {
        if self.is_big_endian {
            first << 16 | second
        } else {
            second << 16 | first
        }
    }

    fn words(self, words: &[u32]) -> Vec<u8> {
        let bytes = if self.is_big_endian {
            u32::to_be_bytes
        } else {
            u32::to_le_bytes
        };
        words.iter().copied().flat_map(bytes).collect()
    }
}

/// Twenty packets 50 ms apart, of which eleven fit the rate, and one from another source.
fn traffic() -> Vec<(u64, Packet)> {
    let steady = (0..20).map(|number| (50 * number, udp(CLIENT4)));
    steady.chain([(1000, udp(CLIENT6))]).collect()
}

/// Runs without root, from a folder that anyone may enter.
fn replay(capture: &[u8], flags: &[&str]) -> Output {
    let dir = tempfile::tempdir().unwrap();
    fs::set_permissions(&dir, fs::Permissions::from_mode(0o755)).unwrap();
    fs::write(dir.path().join("capture"), capture).unwrap();
    fs::write(dir.path().join("config"), CONFIG).unwrap();
    // The checkout may lie in a home that others cannot enter.
    let program = fs::File::open(binary()).unwrap();
    Command::new("/proc/self/fd/0")
        .stdin(program)
        .args(["replay", "capture", "--config", "config"])
        .args(flags)
        .current_dir(&dir)
        .uid(NOBODY)
        .output()
        .unwrap()
}

fn rows(output: &Output) -> Value {
    let report: Value =
        serde_json::from_str(&stdout(output)).unwrap_or_else(|_| panic!("{}", stderr(output)));
    let sources = report["sources"].as_array().unwrap().iter();
    sources
        .map(|it| json!([it["source"], it["packets"], it["dropped"]]))
        .collect()
}

#[test]
fn every_form_of_capture_gives_the_same_answer() {
    for link in [ETHERNET, RAW, SLL, SLL2] {
        for bits in 0..8 {
            let form = Form {
                is_pcapng: bits & 1 != 0,
                is_big_endian: bits & 2 != 0,
                is_nanoseconds: bits & 4 != 0,
                link,
            };
            let output = replay(&form.write(&traffic()), &["--json"]);
            assert!(output.status.success(), "{form:?}: {}", stderr(&output));
            let expected = json!([["198.18.0.2", 20, 9], ["2001:db8::/64", 1, 0]]);
            assert_eq!(rows(&output), expected, "{form:?}");
        }
    }
}

#[test]
fn the_table_names_the_total_and_the_rule() {
    let text = stdout(&replay(&PLAIN.write(&traffic()), &[]));
    assert!(
        text.contains("drop 9 of 21 packets") && text.contains("source_packets"),
        "{text}"
    );
}

#[test]
fn a_capture_longer_than_the_buffer_is_read_to_its_end() {
    let packets = vec![(0, udp(CLIENT4).payload([0; 1400])); 7000];
    let output = replay(&PLAIN.write(&packets), &["--json"]);
    assert_eq!(rows(&output), json!([["198.18.0.2", 7000, 6998]]));
}

#[test]
fn a_clock_that_is_set_back_does_not_stop_time() {
    let times = [90_000, 90_100, 90_200, 0, 100, 200, 300];
    let output = replay(
        &PLAIN.write(&times.map(|it| (it, udp(CLIENT4)))),
        &["--json"],
    );
    assert_eq!(rows(&output), json!([["198.18.0.2", 7, 0]]));
}

#[test]
fn naming_the_host_lets_its_packets_verify_connections() {
    let connection = Connection(CLIENT4);
    let mut packets = vec![(0, udp(CLIENT4)); 3];
    packets.extend([(0, connection.outbound()), (0, connection.inbound())]);
    let output = replay(
        &PLAIN.write(&packets),
        &["--json", "--host", &SERVER4.to_string()],
    );
    assert_eq!(rows(&output), json!([["198.18.0.2", 4, 1]]));
}

#[test]
fn a_bad_file_fails_with_its_cause() {
    let whole = PLAIN.write(&traffic());
    let pcapng = Form {
        is_pcapng: true,
        ..PLAIN
    }
    .write(&traffic());
    let wireless = Form { link: 105, ..PLAIN }.write(&traffic());
    let huge_record = [&whole[..32], &[0x7f; 8], &whole[40..]].concat();
    let cases: [(&[u8], &str); 8] = [
        (
            &whole[..whole.len() - 3],
            "truncated: it ends inside a record, after 20 packets",
        ),
        (&pcapng[..pcapng.len() - 3], "truncated"),
        (&whole[..10], "header is truncated"),
        (&huge_record, "corrupt"),
        (&wireless, "link type 105"),
        (b"", "empty"),
        (b"\x1f\x8b\x08\0", "gzip"),
        (b"No.,Time,Source,Destination,Protocol\n", "not a pcap"),
    ];
    for (capture, cause) in cases {
        let output = replay(capture, &[]);
        let message = stderr(&output);
        assert!(
            !output.status.success() && message.contains(cause),
            "{cause}: {message}"
        );
        assert_eq!(message.lines().count(), 1, "{message}");
    }
}
