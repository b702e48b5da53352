//! Timing programs in the loop of `BPF_PROG_TEST_RUN`.

use std::os::fd::OwnedFd;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use throttle::daemon::gate::Gate;
use throttle::kernel::Kernel;
use throttle::policy::Policy;
use throttle_tests::Host;

use crate::flood::pin_to_cpu;
use crate::programs::{Program, XDP_PASS, scatter};

/// A shared machine swings by a factor of two, so contenders take turns, and each has its best.
const ROUNDS: usize = 25;
/// Several timer ticks, since the first packets of each cost the gate more.
const RUN: Duration = Duration::from_millis(12);

/// A program, a frame, and the number of CPUs that run it at once.
pub type Contender<'a> = (&'a Program, &'a [u8], usize);

/// The nanoseconds that each takes for a packet.
pub fn best<const N: usize>(contenders: [Contender; N]) -> [f64; N] {
    let mut best = contenders.map(|(program, frame, _)| run((program, frame, 1), 10_000));
    let mut last = best;
    best.fill(f64::INFINITY);
    for _ in 0..ROUNDS {
        for ((contender, best), last) in contenders.iter().zip(&mut best).zip(&mut last) {
            *last = run(*contender, (RUN.as_nanos() as f64 / *last) as u32);
            *best = best.min(*last);
        }
    }
    best
}

/// The mean over the CPUs, of the nanoseconds for a packet.
pub fn run((program, frame, cpus): Contender, packets: u32) -> f64 {
    let start = Barrier::new(cpus);
    let on = |cpu| {
        pin_to_cpu(cpu);
        start.wait();
        // This refills the caches, and takes the tokens that buckets earned since the last run.
        program.repeat(frame, packets / 4);
        let began = Instant::now();
        program.repeat(frame, packets);
        began.elapsed().as_nanos() as f64 / f64::from(packets)
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..cpus).map(|cpu| scope.spawn(move || on(cpu))).collect();
        threads
            .into_iter()
            .map(|it| it.join().unwrap())
            .sum::<f64>()
            / cpus as f64
    })
}

pub fn all_cpus() -> usize {
    thread::available_parallelism().unwrap().get()
}

/// The gate on fresh maps.
pub struct Subject {
    pub kernel: Kernel,
    pub gate: Gate,
}

impl Subject {
    pub fn new(policy: &Policy) -> Self {
        let kernel = Kernel::unpinned().unwrap();
        let mut subject = Self {
            gate: Gate::open(&kernel).unwrap(),
            kernel,
        };
        subject.apply(policy);
        subject
    }

    /// Returns the milliseconds that it took.
    pub fn apply(&mut self, policy: &Policy) -> f64 {
        let began = Instant::now();
        self.gate.stage(policy).unwrap();
        self.gate.flip();
        began.elapsed().as_secs_f64() * 1e3
    }

    pub fn program(&self, name: &str) -> Program {
        Program::shipped(&self.kernel, name)
    }
}

/// An XDP program that is fed packets from some number of sources.
pub struct Fed {
    pub program: Program,
    /// While a program is attached somewhere, a test run need not wait twice for the kernel to
    /// rewrite its dispatcher.
    _link: OwnedFd,
    _host: Host,
}

impl Fed {
    /// More than one source takes a program in front, which [`Yardstick::net`] subtracts.
    pub fn new(program: Program, sources: u32) -> Self {
        let program = if sources == 1 {
            program
        } else {
            Program::randomising(sources, &program)
        };
        let host = Host::new();
        host.ip("link add idle0 type veth peer name idle1");
        Self {
            _link: program.attach(&host, "idle0"),
            _host: host,
            program,
        }
    }
}

/// xdp-filter, and the empty program that shows what feeding costs.
pub struct Yardstick {
    pub empty: Fed,
    pub fed_empty: Fed,
    pub filter: Fed,
}

impl Yardstick {
    pub fn new(sources: u32) -> Self {
        Self {
            empty: Fed::new(Program::returning(XDP_PASS), 1),
            fed_empty: Fed::new(Program::returning(XDP_PASS), sources),
            filter: Fed::new(Program::filter(scatter(1)), sources),
        }
    }

    /// The times of the empty program, of xdp-filter and of `gate`, without that of the feeding.
    pub fn net(&self, gate: &Fed, frame: &[u8]) -> [f64; 3] {
        let contenders = [&self.empty, &self.fed_empty, &self.filter, gate];
        let [empty, fed_empty, filter, gate] = best(contenders.map(|it| (&it.program, frame, 1)));
        [fed_empty, filter, gate].map(|ns| ns - (fed_empty - empty))
    }
}

pub fn sources_name(sources: u32) -> String {
    match sources {
        1 => "one source".to_owned(),
        count => format!("{count} sources"),
    }
}
