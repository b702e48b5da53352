//! The binary's gate, between real TCP stacks.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;
use throttle_tests::{CLIENT4, PATIENCE, SERVER4, Testbed, Wire, exclusive, wait_until};

use crate::rig::{PORT, udp};

/// The client's end, and the server's.
fn connect(bed: &Testbed) -> (TcpStream, TcpStream) {
    let listener = bed
        .server
        .enter(|| TcpListener::bind((SERVER4, PORT)).unwrap());
    let client = bed
        .client
        .enter(|| TcpStream::connect((SERVER4, PORT)).unwrap());
    let ends = (client, listener.accept().unwrap().0);
    for end in [&ends.0, &ends.1] {
        end.set_read_timeout(Some(PATIENCE)).unwrap();
        end.set_write_timeout(Some(PATIENCE)).unwrap();
    }
    ends
}

fn transfer(mut from: &TcpStream, to: &TcpStream, bytes: u64) -> Duration {
    let began = Instant::now();
    thread::scope(|scope| {
        scope.spawn(move || from.write_all(&vec![0; bytes as usize]).unwrap());
        assert_eq!(
            io::copy(&mut to.take(bytes), &mut io::sink()).unwrap(),
            bytes
        );
    });
    began.elapsed()
}

fn client_row(bed: &Testbed) -> Value {
    let listed: Value = serde_json::from_str(&bed.server.throttle(&["sources", "--json"])).unwrap();
    let mut sources = listed["sources"].as_array().unwrap().iter();
    sources
        .find(|it| it["source"] == CLIENT4.to_string())
        .unwrap()
        .clone()
}

#[test]
fn an_upload_runs_near_its_byte_limit() {
    let _turn = exclusive();
    let bed = Testbed::new();
    let _daemon = bed.start("[per_source]\nbytes = \"16Mbit/s\"");
    let (client, server) = connect(&bed);
    // The burst, and three seconds' worth.
    let seconds = transfer(&client, &server, 8_000_000).as_secs_f64();
    assert!((2.9..6.0).contains(&seconds), "{seconds} s");
}

#[test]
fn the_acks_of_a_download_are_not_dropped() {
    let bed = Testbed::new();
    let _daemon = bed.start("[per_source]\npackets = \"100/s\"\nbytes = \"80kbit/s\"");
    let (client, server) = connect(&bed);
    // A quick receiver acknowledges 200 kB at a time.
    for _ in 0..10 {
        transfer(&server, &client, 20_000_000);
    }
    let row = client_row(&bed);
    assert!(
        row["passed"].as_u64().unwrap() > 100 && row["dropped"] == 0,
        "{row}"
    );
}

#[test]
fn a_connection_works_under_a_flood_that_bears_its_address() {
    let _turn = exclusive();
    let bed = Testbed::new();
    let _daemon = bed.start("[per_source]\npackets = \"200/s\"");
    let (client, server) = connect(&bed);
    let (wire, forgery) = (Wire::sender(&bed.client, "cli0"), udp(CLIENT4).frame());
    let (began, is_over) = (Instant::now(), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) && began.elapsed() < PATIENCE {
                wire.send(&forgery);
                thread::sleep(Duration::from_micros(20));
            }
        });
        wait_until("forgeries to be dropped", || {
            client_row(&bed)["dropped"] != 0
        });
        for _ in 0..50 {
            transfer(&client, &server, 100);
            transfer(&server, &client, 100);
        }
        assert!(
            began.elapsed() < PATIENCE,
            "the exchange waited for the flood to end"
        );
        is_over.store(true, Ordering::Relaxed);
    });
    assert_eq!(client_row(&bed)["connections"], 1);
    let table = bed.server.throttle(&["sources", "--limit", "1"]);
    assert!(
        table.lines().nth(1).unwrap().starts_with("198.18.0.2"),
        "{table}"
    );
}
