//! Each request is booked once, and only when it is new.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;

use throttle::api::usage::Row;
use throttle::demo::{Server, ServerSpec, ServiceTime};
use throttle_tests::{PATIENCE, SERVER4, Testbed};

const CONFIG: &str =
    "[[service]]\nport = 8080\n[[tenant]]\nname = 'gold'\nsources = '198.18.0.2'\n";

fn serve(bed: &Testbed) -> Server {
    Server::start(
        &bed.server,
        ServerSpec::new(8080, 8, ServiceTime::millis(1)),
    )
    .unwrap()
}

fn request(bed: &Testbed, count: usize) {
    for _ in 0..count {
        let mut stream = bed
            .client
            .enter(|| TcpStream::connect((SERVER4, 8080)).unwrap());
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
            .write_all(b"GET / HTTP/1.1\r\nConnection: close\r\n\r\n")
            .unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        assert!(reply.starts_with("HTTP/1.1 200"), "{reply}");
    }
}

fn booked(bed: &Testbed) -> u64 {
    let rows: Vec<Row> = serde_json::from_str(&bed.server.throttle(&["usage", "--json"])).unwrap();
    assert!(rows.iter().all(|row| row.tenant == "gold"), "{rows:?}");
    rows.iter().map(|row| row.counts.requests).sum()
}

#[test]
fn only_new_use_is_booked_whatever_is_done_to_the_database() {
    type Mishap = fn(&Path, &Path);
    // What is done to the file, given a copy that holds one request, and what it then holds.
    let mishaps: [(Mishap, u64); 4] = [
        (
            |file, copy| fs::rename(file, copy.with_extension("old")).unwrap(),
            0,
        ),
        (|file, _| fs::write(file, "").unwrap(), 0),
        (
            |file, copy| fs::write(file, fs::read(copy).unwrap()).unwrap(),
            1,
        ),
        (|file, copy| fs::rename(copy, file).unwrap(), 1),
    ];
    let bed = Testbed::new();
    let _server = serve(&bed);
    let mut daemon = bed.start(CONFIG);
    let (file, copy) = (
        bed.server.state_dir().join("usage.db"),
        bed.server.dir().join("copy.db"),
    );
    request(&bed, 1);
    assert_eq!(booked(&bed), 1);
    fs::copy(&file, &copy).unwrap();
    request(&bed, 5);
    assert_eq!(booked(&bed), 6);
    for (mishap, kept) in mishaps {
        mishap(&file, &copy);
        assert_eq!(booked(&bed), kept);
        request(&bed, 2);
        assert_eq!(booked(&bed), kept + 2);
    }

    daemon.crash();
    daemon = bed.start(CONFIG);
    assert_eq!(booked(&bed), 3);

    daemon.crash();
    fs::remove_file(&file).unwrap();
    let _daemon = bed.start(CONFIG);
    request(&bed, 2);
    assert_eq!(booked(&bed), 2);
}

#[test]
fn what_another_versions_programs_counted_last_is_booked_once() {
    let bed = Testbed::new();
    let _server = serve(&bed);
    let daemon = bed.start(CONFIG);
    request(&bed, 3);
    assert_eq!(booked(&bed), 3);
    daemon.crash();
    request(&bed, 4);

    // To the next daemon, maps under another name are those of another version.
    let maps = bed.server.run_dir().join("bpf/maps");
    let layout = fs::read_dir(&maps).unwrap().next().unwrap().unwrap().path();
    fs::rename(layout, maps.join("earlier")).unwrap();
    let daemon = bed.start(CONFIG);
    request(&bed, 2);
    assert_eq!(booked(&bed), 9);
    daemon.crash();
    let _daemon = bed.start(CONFIG);
    assert_eq!(booked(&bed), 9);
}
