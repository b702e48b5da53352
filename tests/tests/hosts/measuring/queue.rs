//! The wait in the server's socket.

use std::fs;
use std::io::{Read as _, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::process::Command;
use std::thread;
use std::time::Duration;

use throttle::control::{Sample, Window};
use throttle::kernel::Kernel;
use throttle::kernel::admission::Reads;
use throttle_common::admission::layout::reads::Read;
use throttle_tests::{Host, SERVER4, Testbed, exclusive, median, require, succeed, wait_until};

use super::{
    ask, ask_in_turns, connect, gunicorn, milliseconds, recording_command, send, services, start,
    stop, windows,
};
use crate::support::PORT;

fn samples(windows: &[Window]) -> impl Iterator<Item = &Sample> {
    windows.iter().flat_map(|it| &it.samples)
}

/// The medians of the time unread, and of the rest. Every request must have both.
#[track_caller]
fn queue_and_work_ms(windows: &[Window]) -> (f64, f64) {
    let parts = samples(windows).map(|it| {
        let unread = it.unread.expect("a request has no read");
        (
            milliseconds(unread),
            milliseconds(it.latency.saturating_sub(unread)),
        )
    });
    let (queue, work): (Vec<_>, Vec<_>) = parts.unzip();
    (median(queue), median(work))
}

/// The median, over the windows in which all the clients wait.
fn usually_unread(windows: &[Window], clients: usize) -> usize {
    let full = windows.iter().filter(|it| it.pending.len() == clients);
    let unread = full.map(|it| it.pending.iter().filter(|it| it.is_unread).count() as f64);
    median(unread.collect::<Vec<_>>()) as usize
}

#[test]
fn a_queue_shows_at_the_socket_and_not_inside_the_server() {
    const CLIENTS: usize = 6;
    let _turn = exclusive();
    let (bed, ports) = (Testbed::new(), [PORT, PORT + 1]);
    let _two_workers = gunicorn(&bed.server, "exec", "--workers=2", ports[0]);
    let _one_lock = gunicorn(&bed.server, "exec", "--threads=16", ports[1]);
    for port in ports {
        ask_in_turns(&bed, (port, "/sleep?1"), CLIENTS, 1);
    }
    let daemon = start(&bed.server, &services(&ports));
    ask_in_turns(&bed, (ports[0], "/sleep?50"), CLIENTS, 8);
    ask_in_turns(&bed, (ports[1], "/lock?25"), CLIENTS, 8);
    stop(daemon);

    let [outside, inside] = ports.map(|port| windows(&bed.server, port));
    let (queue_ms, work_ms) = queue_and_work_ms(&outside);
    println!("two workers: {queue_ms:.2} ms unread, {work_ms:.2} ms of work");
    assert!((90.0..125.0).contains(&queue_ms) && (50.0..60.0).contains(&work_ms));
    assert_eq!(usually_unread(&outside, CLIENTS), CLIENTS - 2);

    let (queue_ms, work_ms) = queue_and_work_ms(&inside);
    println!("one lock: {queue_ms:.2} ms unread, {work_ms:.2} ms of work");
    assert!(queue_ms < 5.0 && work_ms > 125.0);
    assert_eq!(usually_unread(&inside, CLIENTS), 0);
}

/// Also runs on Linux 6.1. Without a SYN-ACK from a socket, the first reply names the socket.
#[test]
fn each_request_of_a_connection_has_its_own_wait_even_after_a_syn_cookie() {
    const WAIT: Duration = Duration::from_millis(200);
    let bed = Testbed::new();
    let listener = (bed.server).enter(|| TcpListener::bind((SERVER4, PORT)).unwrap());
    let daemon = start(&bed.server, &services(&[PORT]));
    for syn_cookies in ["0", "2"] {
        bed.server.sysctl("net.ipv4.tcp_syncookies", syn_cookies);
        let mut client = connect(&bed, PORT);
        let mut server = listener.accept().unwrap().0;
        for (unread, work) in [(WAIT, Duration::ZERO), (Duration::ZERO, WAIT), (WAIT, WAIT)] {
            send(&client, "/");
            thread::sleep(unread);
            assert!(server.read(&mut [0; 512]).unwrap() > 0);
            thread::sleep(work);
            server
                .write_all(b"HTTP/1.1 204 No Content\r\n\r\n")
                .unwrap();
            assert!(client.read(&mut [0; 512]).unwrap() > 0);
        }
    }
    stop(daemon);

    let windows = windows(&bed.server, PORT);
    let waited = samples(&windows).map(|it| {
        let unread = it.unread?;
        Some((unread >= WAIT, it.latency.saturating_sub(unread) >= WAIT))
    });
    let each = [Some((true, false)), Some((false, true)), Some((true, true))];
    let expected = [each, [None, each[1], each[2]]].concat();
    assert_eq!(waited.collect::<Vec<_>>(), expected, "{windows:?}");
}

#[test]
fn a_request_that_was_read_while_no_daemon_ran_is_not_unread() {
    let bed = Testbed::new();
    let _server = gunicorn(&bed.server, "exec", "--threads=4", PORT);
    let config = services(&[PORT]) + "strict = true";
    bed.start(&config).crash();
    let poll = connect(&bed, PORT);
    send(&poll, "/sleep?600000");
    let daemon = start(&bed.server, &config);
    ask_in_turns(&bed, (PORT, "/sleep?1"), 1, 3);
    stop(daemon);

    let windows = windows(&bed.server, PORT);
    assert!(samples(&windows).any(|it| it.unread.is_some()));
    let pending = &windows.last().unwrap().pending;
    assert!(matches!(pending[..], [it] if !it.is_unread), "{pending:?}");
}

fn without_btf(host: &Host, inner: &Command) -> Command {
    let mut command = host.command(require("unshare", "util-linux"));
    let script = "mount -nt tmpfs none /sys/kernel/btf; exec \"$@\"";
    command.args(["--mount", "sh", "-ec", script, "sh"]);
    command.arg(inner.get_program()).args(inner.get_args());
    command
}

#[test]
fn without_btf_it_says_so_and_nothing_is_unread() {
    let bed = Testbed::new();
    let host = &bed.server;
    let report = succeed(&mut without_btf(host, &host.throttle_command(&["doctor"])));
    assert!(
        report.contains("warning  measuring: queue time and CPU cannot"),
        "{report}"
    );

    let _server = gunicorn(host, "exec", "--workers=1", PORT);
    host.configure(&services(&[PORT]));
    let daemon = host.start_command(&mut without_btf(host, &recording_command(host)));
    host.throttle(&["reload"]);
    ask(&connect(&bed, PORT), "/sleep?1");
    ask_in_turns(&bed, (PORT, "/sleep?50"), 4, 2);
    assert_eq!(daemon.log().matches("BTF cannot be read").count(), 1);
    stop(daemon);

    let windows = windows(host, PORT);
    let unread: Vec<_> = samples(&windows).map(|it| it.unread).collect();
    assert_eq!(unread, [None; 9]);
    let pending: Vec<_> = windows.iter().flat_map(|it| &it.pending).collect();
    assert!(!pending.is_empty() && pending.iter().all(|it| !it.is_unread));
    assert!(windows.iter().all(|it| it.cpu.is_none()));
}

fn cookie(socket: &TcpStream) -> u64 {
    let (mut cookie, mut length) = (0_u64, size_of::<u64>() as libc::socklen_t);
    let (socket, to) = (socket.as_raw_fd(), (&raw mut cookie).cast());
    // SAFETY: the kernel writes at most `length` bytes.
    let result = unsafe {
        libc::getsockopt(
            socket,
            libc::SOL_SOCKET,
            libc::SO_COOKIE,
            to,
            &raw mut length,
        )
    };
    assert_eq!(result, 0);
    cookie
}

#[test]
fn a_foreign_socket_leaves_no_trace() {
    let (kernel, host) = (Kernel::unpinned().unwrap(), Host::new());
    let reads = Reads::open(&kernel).unwrap();
    let _watch = reads.watch().unwrap();
    let (mut ours, mut foreign) = host.enter(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        (listener.accept().unwrap().0, client)
    });
    // The foreign socket's entry is taken too, as by another that it shares it with.
    let entries = kernel.shared_array::<Read>("READS").unwrap();
    let entry = |socket| &entries[Read::index(cookie(socket)) as usize];
    entry(&foreign).expect(!cookie(&foreign), 0);
    entry(&ours).expect(cookie(&ours), 0);
    let words = || kernel.shared_array::<[u64; 2]>("READS").unwrap().to_vec();
    let before = words();

    ours.write_all(b"?").unwrap();
    foreign.read_exact(&mut [0]).unwrap();
    assert!(words() == before && reads.take_reader(0).is_none());

    foreign.write_all(b"?").unwrap();
    ours.read_exact(&mut [0]).unwrap();
    assert!(words() != before && reads.take_reader(0).is_some());
}

#[test]
fn the_tracepoint_is_off_while_all_traffic_is_only_watched() {
    let bed = Testbed::new();
    let listener = (bed.server).enter(|| TcpListener::bind((SERVER4, PORT)).unwrap());
    let daemon = bed.start(&format!("[[service]]\nport = {PORT}\nprotocol = 'auto'"));
    let is_attached = || {
        let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", daemon.id())).unwrap();
        let mut texts = descriptors.filter_map(|it| fs::read_to_string(it.ok()?.path()).ok());
        texts.any(|it| {
            it.contains("link_type:\traw_tracepoint") || it.contains("link_type:\ttracing")
        })
    };
    assert!(is_attached());
    let mut database = connect(&bed, PORT);
    database.write_all(b"*1\r\n$4\r\nPING\r\n").unwrap();
    listener
        .accept()
        .unwrap()
        .0
        .write_all(b"+PONG\r\n")
        .unwrap();
    wait_until("the tracepoint to go", || !is_attached());
    send(&connect(&bed, PORT), "/");
    wait_until("the tracepoint to return", is_attached);
}
