//! Redis and PostgreSQL, as `tcp` services.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use throttle_tests::servers::{self, Postgres};
use throttle_tests::{Host, PATIENCE, SERVER4, Testbed, wait_for, wait_until};

use crate::support::overload::Capacity;
use crate::support::{connect, service, status};

const REDIS_PORT: u16 = 6379;
const POSTGRES_PORT: u16 = 5432;
const SLOW_COMMANDS: usize = 20;
/// Surges through a pool, against a target of 85%. Redis reaches 80% to 84%, and PostgreSQL 82% to 90%. A deferred `tcp`
/// request is delivered even when its client has left, since a close would cut a transaction, so each
/// connection that the pool gives up costs one request's work.
const KNOWN_SHARE_OF_REDIS: f64 = 0.72;
const KNOWN_SHARE_OF_POSTGRESQL: f64 = 0.78;

fn ask_redis(socket: &mut TcpStream, command: &str, reply: &str) -> io::Result<()> {
    socket.write_all(format!("{command}\r\n").as_bytes())?;
    let mut received = vec![0; reply.len()];
    socket.read_exact(&mut received)?;
    let is_right = received == reply.as_bytes();
    is_right.then_some(()).ok_or(ErrorKind::InvalidData.into())
}

fn log_in(socket: &mut TcpStream) -> io::Result<()> {
    // Version 3.0 of the protocol, then the parameters.
    exchange(socket, b"", b"\0\x03\0\0user\0postgres\0\0")
}

fn query(socket: &mut TcpStream, sql: &str) -> io::Result<()> {
    exchange(socket, b"Q", format!("{sql}\0").as_bytes())
}

/// Sends one message, and reads until the server is ready for the next.
fn exchange(socket: &mut TcpStream, kind: &[u8], body: &[u8]) -> io::Result<()> {
    let length = (body.len() as u32 + 4).to_be_bytes();
    socket.write_all(&[kind, &length, body].concat())?;
    loop {
        let mut header = [0; 5];
        socket.read_exact(&mut header)?;
        let [kind, length @ ..] = header;
        socket.read_exact(&mut vec![0; u32::from_be_bytes(length) as usize - 4])?;
        match kind {
            b'Z' => return Ok(()),
            b'E' => return Err(io::Error::other("PostgreSQL sent an error")),
            _ => {}
        }
    }
}

/// Runs many `slow` commands at once beside a stream of `fast` ones, until they have given up
/// their slots; then lets `release` end them.
fn assert_slow_commands_do_no_harm(
    server: &Host,
    open: impl Fn() -> TcpStream + Sync,
    fast: impl Fn(&mut TcpStream),
    slow: impl Fn(&mut TcpStream) + Sync,
    release: impl Fn(&mut TcpStream),
) {
    let mut socket = open();
    let mut keep_working = || {
        for _ in 0..20 {
            fast(&mut socket);
            thread::sleep(Duration::from_millis(2));
        }
        status(server)
    };
    wait_for("a baseline", || keep_working().1.baseline_ms);
    let sockets = [(); SLOW_COMMANDS].map(|()| open());
    thread::scope(|scope| {
        let slow = &slow;
        let commands = sockets.map(|mut socket| scope.spawn(move || slow(&mut socket)));
        wait_until("slow commands to hold slots", || {
            keep_working().1.in_flight > 1
        });
        wait_until("their slots to be freed", || {
            keep_working().1.in_flight <= 1
        });
        assert!(!commands.iter().any(thread::ScopedJoinHandle::is_finished));
        release(&mut open());
    });
    let (service, pool) = keep_working();
    assert!(pool.latency_ms.unwrap() < 50.0, "{pool:?}");
    assert!(pool.baseline_ms.unwrap() < 50.0, "{pool:?}");
    assert_eq!(service.refused.total() + service.deferred, 0, "{pool:?}");
}

#[test]
fn blpop_neither_holds_slots_for_ever_nor_skews_latency() {
    let bed = Testbed::new();
    let _redis = servers::redis(&bed.server);
    let _daemon = bed.start(&service(REDIS_PORT, "tcp", ""));
    let push = format!("RPUSH jobs{}", " x".repeat(SLOW_COMMANDS));
    assert_slow_commands_do_no_harm(
        &bed.server,
        || connect(&bed.client, (SERVER4, REDIS_PORT)).unwrap(),
        |socket| ask_redis(socket, "PING", "+PONG\r\n").unwrap(),
        |socket| ask_redis(socket, "BLPOP jobs 0", "*2\r\n$4\r\njobs\r\n$1\r\nx\r\n").unwrap(),
        |socket| ask_redis(socket, &push, &format!(":{SLOW_COMMANDS}\r\n")).unwrap(),
    );
}

#[test]
fn pg_sleep_neither_holds_slots_for_ever_nor_skews_latency() {
    let bed = Testbed::new();
    let _postgres = Postgres::start(&bed.server);
    let _daemon = bed.start(&service(POSTGRES_PORT, "tcp", ""));
    let cancel = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    assert_slow_commands_do_no_harm(
        &bed.server,
        || {
            let mut socket = connect(&bed.client, (SERVER4, POSTGRES_PORT)).unwrap();
            log_in(&mut socket).unwrap();
            socket
        },
        |socket| query(socket, "SELECT 1").unwrap(),
        |socket| {
            let cancelled = query(socket, "SELECT pg_sleep(60)").unwrap_err();
            assert_eq!(cancelled.kind(), ErrorKind::Other);
        },
        |socket| query(socket, cancel).unwrap(),
    );
}

#[test]
fn redis_is_protected_from_a_surge() {
    let capacity = Capacity {
        workers: 1,
        service_millis: 20,
    };
    let bed = Testbed::new();
    let _redis = servers::redis(&bed.server);
    let _daemon = bed.start(&service(REDIS_PORT, "tcp", ""));
    let work = format!("DEBUG SLEEP {}", capacity.service_millis as f64 / 1e3);
    let call = |socket: &mut TcpStream| ask_redis(socket, &work, "+OK\r\n");
    let server = (SERVER4, REDIS_PORT).into();
    let results = capacity.pooled_surge(&bed.client, server, |_| Ok(()), call);
    capacity.assert_serves(KNOWN_SHARE_OF_REDIS, &results);
}

#[test]
fn postgresql_is_protected_from_a_surge() {
    let capacity = Capacity {
        workers: 2,
        service_millis: 40,
    };
    let bed = Testbed::new();
    let _postgres = Postgres::start(&bed.server);
    let _daemon = bed.start(&service(POSTGRES_PORT, "tcp", ""));
    // Contention for a few locks gives a capacity that does not depend on the machine.
    let (queries, seconds) = (AtomicUsize::new(0), capacity.service_millis as f64 / 1e3);
    let call = |socket: &mut TcpStream| {
        let lock = queries.fetch_add(1, Ordering::Relaxed) % capacity.workers;
        let sql = format!("SELECT pg_advisory_xact_lock({lock}), pg_sleep({seconds})");
        query(socket, &sql)
    };
    let server = (SERVER4, POSTGRES_PORT).into();
    let results = capacity.pooled_surge(&bed.client, server, log_in, call);
    capacity.assert_serves(KNOWN_SHARE_OF_POSTGRESQL, &results);
}

#[test]
fn postgresql_that_a_pool_of_open_connections_saturates_does_not_read_as_fine() {
    let bed = Testbed::new();
    let _postgres = Postgres::start(&bed.server);
    let _daemon = bed.start(&service(POSTGRES_PORT, "tcp", ""));
    // Two locks serve 50 queries a second, so each waits for 1.6 s.
    let mut pool = [(); 80].map(|()| {
        let mut socket = connect(&bed.client, (SERVER4, POSTGRES_PORT)).unwrap();
        log_in(&mut socket).unwrap();
        socket
    });
    let work = |socket: &mut TcpStream, lock: usize| {
        let sql = format!("SELECT pg_advisory_xact_lock({lock}), pg_sleep(0.04)");
        query(socket, &sql).unwrap();
    };
    (0..50).for_each(|_| work(&mut pool[0], 0));

    let is_over = AtomicBool::new(false);
    let says_so = thread::scope(|scope| {
        for (index, socket) in pool.iter_mut().enumerate() {
            let (is_over, work) = (&is_over, &work);
            scope.spawn(move || {
                while !is_over.load(Ordering::Relaxed) {
                    work(socket, index % 2);
                }
            });
        }
        let deadline = Instant::now() + PATIENCE;
        let mut says_so = false;
        while !says_so && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(100));
            let pool = status(&bed.server).1;
            says_so = pool.shedding || pool.overload_unrelieved;
        }
        is_over.store(true, Ordering::Relaxed);
        says_so
    });
    assert!(says_so, "{:?}", status(&bed.server).1);
}
