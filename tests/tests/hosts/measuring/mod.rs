//! What the controllers are told of real servers, as `run --record` shows it.

mod cpu;
mod queue;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::thread;
use std::time::Duration;

use throttle::control::{TICK, Window};
use throttle::recording::{self, Step};
use throttle_tests::servers::wait_for_listener;
use throttle_tests::{Daemon, Host, PATIENCE, Process, SERVER4, Testbed, require};

const APP: &str = include_str!("app.py");

/// Services that refuse nothing.
fn services(ports: &[u16]) -> String {
    let service = |port| format!("[[service]]\nport = {port}\nprotocol = 'http'\nlimit = 1000\n");
    ports.iter().map(service).collect()
}

fn recording_command(host: &Host) -> Command {
    let mut command = host.run_command();
    command.arg("--record").arg(host.dir().join("recording"));
    command
}

fn start(host: &Host, config: &str) -> Daemon {
    host.configure(config);
    host.start_command(&mut recording_command(host))
}

/// Lets the last requests reach the recording.
fn stop(daemon: Daemon) {
    thread::sleep(4 * TICK);
    daemon.stop();
}

fn windows(host: &Host, port: u16) -> Vec<Window> {
    let mut windows = Vec::new();
    let read = recording::read(&host.dir().join("recording"), |_, entry| match entry.step {
        Step::Update(window, _) if entry.port == port => windows.push(window.unpack().0),
        _ => {}
    });
    read.unwrap();
    windows
}

/// `before` is shell text that ends in a way to run a command.
fn gunicorn(host: &Host, before: &str, options: &str, port: u16) -> Process {
    // Another server's workers may be reading theirs.
    host.write(&format!("app{port}.py"), APP);
    let program = require("/usr/bin/gunicorn", "gunicorn");
    let script = format!("{before} $0 --log-level=error --bind=:{port} {options} app{port}");
    let mut shell = host.command("sh");
    shell.args(["-ec", &script]).arg(program);
    let server = Process::spawn(shell.current_dir(host.dir()));
    wait_for_listener(host, port);
    server
}

fn connect(bed: &Testbed, port: u16) -> TcpStream {
    let stream = (bed.client).enter(|| TcpStream::connect((SERVER4, port)).unwrap());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

fn send(mut stream: &TcpStream, path: &str) {
    let request = format!("GET {path} HTTP/1.1\r\nHost: app\r\n\r\n");
    stream.write_all(request.as_bytes()).unwrap();
}

fn ask(mut stream: &TcpStream, path: &str) {
    send(stream, path);
    let (mut response, mut piece) = (Vec::new(), [0; 512]);
    while !response.ends_with(b"ok") {
        let length = stream.read(&mut piece).unwrap();
        assert!(length > 0, "{}", String::from_utf8_lossy(&response));
        response.extend(&piece[..length]);
    }
}

/// Each client waits for its answer, and then asks again on a new connection.
fn ask_in_turns(bed: &Testbed, (port, path): (u16, &str), clients: usize, turns: usize) {
    thread::scope(|scope| {
        for _ in 0..clients {
            scope.spawn(|| (0..turns).for_each(|_| ask(&connect(bed, port), path)));
        }
    });
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}
