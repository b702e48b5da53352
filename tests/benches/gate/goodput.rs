//! What nginx still answers while a flood arrives on its CPU.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use throttle_tests::{
    Process, Report, SERVER4, Target, Testbed, median, repository, require, wait_for,
};

use crate::chart;
use crate::flood::{Flood, add_nftables_meter, gate_config, pin_to_cpu};

/// In millions of packets a second. Soon after the last, making them takes all of the CPU.
const FLOOD_RATES: [f64; 9] = [0.0, 0.5, 0.75, 1.0, 1.25, 1.5, 2.0, 2.5, 3.0];
const ROUNDS: usize = 5;
const SPAN: Duration = Duration::from_millis(500);
const BURST_INTERVAL: Duration = Duration::from_millis(1);
const CONNECTIONS: u32 = 8;
const OFFERED_PER_SECOND: u32 = 20_000;
/// The clients share an address, and stay well within this.
const LIMIT_PER_SECOND: u32 = 50_000;
const LIMIT_BURST: u32 = 5000;
/// Curves closer than this part of the load do not differ.
const NOISE: f64 = 0.02;
const SERVER_CPU: usize = 0;
const CLIENT_CPU: usize = 1;

const NGINX_CONFIG: &str = "daemon off; master_process off; pid nginx.pid; events {}
    http { access_log off; keepalive_requests 1000000; server { listen 80; return 200 ok; } }";

pub fn measure(report: &mut Report) {
    let sites = [(); 3].map(|()| Site::new());
    add_nftables_meter(&sites[1].bed, LIMIT_PER_SECOND, LIMIT_BURST);
    let _daemon = (sites[2].bed).start(&gate_config(LIMIT_PER_SECOND, LIMIT_BURST));
    let mut curves = ["unprotected", "nftables", "throttle"].map(|name| (name, Vec::new()));
    for rate in FLOOD_RATES {
        // In turns, so that a slow spell of the machine falls on all three.
        let rounds = [(); ROUNDS].map(|()| sites.each_ref().map(|it| goodput(it, rate * 1e6)));
        for (index, (_, curve)) in curves.iter_mut().enumerate() {
            curve.push((rate, median(rounds.map(|round| round[index]).into())));
        }
    }
    let mut least_lead = f64::MAX;
    for (index, rate) in FLOOD_RATES.iter().enumerate() {
        let [unprotected, nftables, gate] = curves.each_ref().map(|(_, curve)| curve[index].1);
        let name =
            format!("goodput at {rate} Mpps (bare {unprotected:.0}, nftables {nftables:.0})");
        report.note(&name, gate, "/s");
        least_lead = least_lead.min(gate - unprotected.max(nftables));
    }
    let least_lead = least_lead / f64::from(OFFERED_PER_SECOND);
    report.check(
        "least lead, as a part of the load",
        least_lead,
        "",
        Target::at_least(-NOISE).floor(-0.05),
    );
    let file = repository().join("target/flood.svg");
    chart::draw(&file, &curves);
    println!("  the chart is in {}", file.display());
}

struct Site {
    flood: Flood,
    _nginx: Process,
    bed: Testbed,
}

impl Site {
    fn new() -> Self {
        let bed = Testbed::new();
        Self {
            flood: Flood::new(&bed, 1),
            _nginx: start_nginx(&bed),
            bed,
        }
    }
}

fn start_nginx(bed: &Testbed) -> Process {
    let config = bed.server.write("nginx.conf", NGINX_CONFIG);
    let mut command = bed.server.command(require("nginx", "nginx"));
    command
        .args(["-e", "stderr", "-p"])
        .arg(bed.server.dir())
        .arg("-c")
        .arg(config);
    let nginx = Process::spawn(&mut command);
    bed.server.enter(|| {
        let this_thread = nix::unistd::Pid::from_raw(0);
        pin_to_cpu(SERVER_CPU);
        let cpus = nix::sched::sched_getaffinity(this_thread).unwrap();
        nix::sched::sched_setaffinity(nix::unistd::Pid::from_raw(nginx.id() as i32), &cpus)
            .unwrap();
    });
    nginx
}

/// Requests answered in each second of a flood.
fn goodput(Site { bed, flood, .. }: &Site, packets_per_second: f64) -> f64 {
    bed.client.enter(|| {
        let connect = |_| wait_for("nginx", || TcpStream::connect((SERVER4, 80)).ok());
        let streams: Vec<_> = (0..CONNECTIONS).map(connect).collect();
        let began = Instant::now();
        thread::scope(|scope| {
            scope.spawn(|| pour(flood, packets_per_second, began));
            let client = |stream| scope.spawn(move || ask(stream, began));
            let clients: Vec<_> = streams.into_iter().map(client).collect();
            let answered: u32 = clients.into_iter().map(|it| it.join().unwrap()).sum();
            f64::from(answered) / SPAN.as_secs_f64()
        })
    })
}

/// Sends in short bursts, and goes before nginx as a NIC's interrupts would.
fn pour(flood: &Flood, packets_per_second: f64, began: Instant) {
    pin_to_cpu(SERVER_CPU);
    // SAFETY: it takes no address. On Linux it applies to this thread alone.
    assert_eq!(unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, -20) }, 0);
    let burst = (packets_per_second * BURST_INTERVAL.as_secs_f64()) as u32;
    let mut next = began;
    while burst > 0 && began.elapsed() < SPAN {
        flood.send(burst);
        next += BURST_INTERVAL;
        thread::sleep(next.saturating_duration_since(Instant::now()));
    }
}

/// Asks on a schedule, catching up when it can, and returns how many answers came in time.
fn ask(mut stream: TcpStream, began: Instant) -> u32 {
    pin_to_cpu(CLIENT_CPU);
    stream.set_read_timeout(Some(SPAN)).unwrap();
    let interval = Duration::from_secs(1) * CONNECTIONS / OFFERED_PER_SECOND;
    let (mut answered, mut reply) = (0, [0; 1024]);
    loop {
        thread::sleep((began + interval * answered).saturating_duration_since(Instant::now()));
        stream
            .write_all(b"GET / HTTP/1.1\r\nHost: bench\r\n\r\n")
            .unwrap();
        let length = stream.read(&mut reply).unwrap_or(0);
        if began.elapsed() >= SPAN {
            return answered;
        }
        assert!(reply[..length].starts_with(b"HTTP/1.1 200") && reply[..length].ends_with(b"ok"));
        answered += 1;
    }
}
