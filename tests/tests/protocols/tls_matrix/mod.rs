//! Every client against every server, in both versions of TLS and with each kind of handshake.
//!
//! All cells take each step together, and the daemon's status is then compared with what they did.

mod cell;
mod clients;
mod programs;
mod servers;

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{iter, thread};

use anyhow::Result;
use etherparse::{NetSlice, SlicedPacket, TransportSlice};
use throttle::api::{self, admission::Report};
use throttle_tests::{Host, SERVER4, Testbed, Wire, exclusive, wait_until};

use self::cell::{Cell, Handshake, VERSIONS};
use self::clients::Client;
use self::servers::Server;
use crate::support::{connect, service};

/// The handler's delays. They differ, so that the mean shows a request that was not timed.
const FIRST: Duration = Duration::from_millis(60);
const LATER: Duration = Duration::from_millis(20);
/// More would keep clients waiting for a core, and so loosen the upper bound of a time.
const CELLS_AT_ONCE: usize = 8;
/// Each cell has an address in its /24.
const NETWORK: Ipv4Addr = Ipv4Addr::new(198, 18, 1, 0);
const HOLDER_PORT: u16 = 7200;
/// Room for every frame of the test.
const TAP_BYTES: usize = 128 << 20;

#[test]
fn each_request_of_every_client_to_every_server_is_judged_once_and_timed() {
    let _turn = exclusive();
    // With offloads, a long hello would cross as one aggregate.
    let bed = Testbed::without_offloads();
    let (client, server) = (&bed.client, &bed.server);
    server.ip(&format!("route add local {NETWORK}/24 dev lo"));
    client.ip(&format!("route add {NETWORK}/24 via {SERVER4}"));
    programs::prepare([client, server]);
    let _servers = Server::ALL.map(|it| it.start(server));
    let _clients = clients::start_all(client);
    let mut matrix = Matrix::new(&bed);
    let daemon = bed.start(&matrix.services("limit = 10"));

    // The daemon has yet to learn how long this server's tickets are.
    matrix.act("a lone request", CELLS_AT_ONCE, |cell| {
        cell.open(&[FIRST])?;
        cell.close()
    });
    matrix.check("a lone request", Cell::check_counts_and_times);

    matrix.act("a first request", CELLS_AT_ONCE, |cell| cell.open(&[FIRST]));
    matrix.check("a first request", Cell::check_counts);
    matrix.act("a later request", CELLS_AT_ONCE, |cell| cell.get(LATER));
    matrix.check("a later request", Cell::check_counts_and_times);

    // A full pool would refuse the SYN, so these connections are opened before it fills.
    matrix.act("an idle connection", CELLS_AT_ONCE, |cell| {
        cell.close()?;
        cell.open(&[])
    });
    matrix.check("an idle connection", Cell::check_counts_and_times);
    let shared = "pool = 'shared'";
    let holder = service(HOLDER_PORT, "http", shared);
    let pool = "[[pool]]\nname = 'shared'\nlimit = 1\n";
    server.configure(&[pool, &holder, &matrix.services(shared)].concat());
    server.throttle(&["reload"]);
    let _never_answers = server.enter(|| TcpListener::bind((SERVER4, HOLDER_PORT)).unwrap());
    let mut holder = connect(client, (SERVER4, HOLDER_PORT)).unwrap();
    holder.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    wait_until("the only slot to be held", || {
        (report(server).pool("shared")).is_some_and(|it| it.in_flight == 1)
    });
    matrix.act("a full pool", matrix.cells.len(), Cell::be_refused);
    matrix.check("a full pool", Cell::check_counts);

    matrix.check_hellos();
    daemon.stop();
    let misses: Vec<_> = (matrix.cells.iter())
        .filter_map(|cell| Some(format!("{}: {}", cell.name, cell.miss.as_ref()?)))
        .collect();
    let (count, all) = (misses.len(), matrix.cells.len());
    assert!(
        misses.is_empty(),
        "{count} of {all} cells missed:\n{}",
        misses.join("\n")
    );
}

fn report(host: &Host) -> Report {
    let status = api::Client::new(&host.run_dir()).unwrap().status().unwrap();
    status.admission.clone()
}

struct Matrix<'a> {
    cells: Vec<Cell>,
    server: &'a Host,
    tap: Wire,
}

impl<'a> Matrix<'a> {
    fn new(bed: &'a Testbed) -> Self {
        let mut cells = Vec::new();
        for handshake in Handshake::ALL {
            for version in VERSIONS {
                for server in Server::ALL {
                    for client in Client::ALL {
                        let address = Ipv4Addr::from(NETWORK.to_bits() + 1 + cells.len() as u32);
                        let kind = (client, server, version, handshake);
                        if Cell::can_be(kind) {
                            cells.push(Cell::new(&bed.client, address, kind));
                        }
                    }
                }
            }
        }
        Self {
            cells,
            server: &bed.server,
            tap: Wire::tap(&bed.server, "srv0").keeping(TAP_BYTES),
        }
    }

    fn services(&self, limit: &str) -> String {
        self.cells.iter().map(|it| it.service(limit)).collect()
    }

    fn unmissed(&mut self) -> impl Iterator<Item = &mut Cell> {
        self.cells.iter_mut().filter(|it| it.miss.is_none())
    }

    fn act(&mut self, step: &str, at_once: usize, action: impl Fn(&mut Cell) -> Result<()> + Sync) {
        let waiting = Mutex::new(self.unmissed());
        let next = || waiting.lock().unwrap().next();
        thread::scope(|scope| {
            for _ in 0..at_once {
                scope.spawn(|| {
                    for cell in iter::from_fn(next) {
                        cell.miss = action(cell).err().map(|why| format!("{step}: {why:#}"));
                    }
                });
            }
        });
    }

    /// The status lags by a tick. No request is made meanwhile, so this waits for no luckier window.
    fn check(&mut self, step: &str, check: fn(&Cell, &Report) -> Result<()>) {
        /// Each step with a miss waits for so long, while servers time their idle connections.
        const LONGEST_LAG: Duration = Duration::from_secs(10);
        const POLL: Duration = Duration::from_millis(100);
        let deadline = Instant::now() + LONGEST_LAG;
        let report = loop {
            thread::sleep(POLL);
            let report = report(self.server);
            if self.unmissed().all(|it| check(it, &report).is_ok()) || Instant::now() > deadline {
                break report;
            }
        };
        self.act(step, 1, |cell| check(cell, &report));
    }

    fn check_hellos(&mut self) {
        let mut cut = HashMap::<_, HashSet<_>>::new();
        let frames = iter::from_fn(|| self.tap.receive(Duration::ZERO));
        for (server, client_port) in frames.filter_map(|it| cut_hello(&it)) {
            cut.entry(server).or_default().insert(client_port);
        }
        self.act("its hellos", 1, |cell| {
            cell.check_hellos(cut.get(&cell.address).map_or(0, HashSet::len))
        });
    }
}

/// The server's address and the client's port, if the frame begins a hello and does not end it.
fn cut_hello(frame: &[u8]) -> Option<(Ipv4Addr, u16)> {
    const HANDSHAKE: u8 = 22;
    const CLIENT_HELLO: u8 = 1;
    let packet = SlicedPacket::from_ethernet(frame).ok()?;
    let (NetSlice::Ipv4(ip), TransportSlice::Tcp(tcp)) = (packet.net?, packet.transport?) else {
        return None;
    };
    let (&[HANDSHAKE, 3, _, high, low], body @ [CLIENT_HELLO, ..]) =
        tcp.payload().split_first_chunk()?
    else {
        return None;
    };
    let is_cut = body.len() < u16::from_be_bytes([high, low]).into();
    is_cut.then(|| (ip.header().destination_addr(), tcp.source_port()))
}
