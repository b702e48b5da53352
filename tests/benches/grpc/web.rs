//! Web servers that speak HTTP/2 and not gRPC, under a quota that refuses nearly every request.

use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::{env, fs};

use throttle_tests::grpc::{PORT, Peer, connections_opened, service};
use throttle_tests::{
    CLIENT4, Daemon, Host, Process, Report, Target, Testbed, require, wait_until,
};

use crate::h2load::{self, Burst, MANY_REFUSALS};
use crate::matrix::tally;
use crate::peers::source;

const QUOTA: usize = 100;
const OK: u16 = 200;
const TOO_MANY_REQUESTS: u16 = 429;

type Server = (&'static str, fn(&Host) -> Command);

/// The last argument of a site whose 404 waits for the request's body.
const PATIENT: &str = "patient";

const SERVERS: [Server; 5] = [
    ("Node", node),
    ("Hypercorn, patient", |host| patient(hypercorn(host))),
    ("Tomcat, patient", |host| patient(tomcat(host))),
    ("Caddy", caddy),
    ("a current nghttpd", nghttpd),
];
/// As they come, these end a connection on which bodies follow their answers.
const HASTY_SERVERS: [Server; 2] = [("Hypercorn", hypercorn), ("Tomcat", tomcat)];

const BURSTS: [Burst; 3] = [
    Burst {
        name: "GET",
        calls: 1000,
        streams: 10,
        bytes: 0,
        is_current: false,
    },
    Burst {
        name: "100 bytes, a current nghttp2",
        calls: MANY_REFUSALS * 11 / 10,
        streams: 50,
        bytes: 100,
        is_current: true,
    },
    Burst {
        name: "16 KB",
        calls: 1000,
        streams: 10,
        bytes: 16_000,
        is_current: false,
    },
];

pub fn measure(report: &mut Report) {
    for server in SERVERS {
        measure_refusals(report, server);
    }
}

pub fn measure_hasty(report: &mut Report) {
    for server in HASTY_SERVERS {
        measure_damage(report, server, "auto", 0.0);
        measure_damage(report, server, "http2", 1.0);
    }
}

/// A fault is a call that did not end, or has another status.
fn measure_refusals(report: &mut Report, (server_name, command): Server) {
    let bed = Testbed::new();
    let _running = start(&bed, "http2", command);
    for burst in &BURSTS {
        let (refused, faults) = send(&bed, burst);
        let name = format!("h2load ({}) to {server_name}", burst.name);
        let least = (burst.calls - 2 * QUOTA).min(MANY_REFUSALS);
        tally(report, &name, refused, least, faults);
    }
}

fn measure_damage(report: &mut Report, (name, command): Server, protocol: &str, most: f64) {
    const CONNECTIONS: usize = 3;
    let bed = Testbed::new();
    let _running = start(&bed, protocol, command);
    let [.., uploads] = &BURSTS;
    let lost = (0..CONNECTIONS).filter(|_| send(&bed, uploads).1 != 0);
    let name = format!("{CONNECTIONS} connections of uploads to {name}, `{protocol}`: lost");
    report.check(&name, lost.count() as f64, "", Target::at_most(most));
    wait_until("its protection to say so", || {
        let status = bed.server.status();
        status["admission"]["services"][0]["protection"]["reason"] == "calls_not_diverted"
    });
}

fn start(bed: &Testbed, protocol: &str, command: fn(&Host) -> Command) -> (Daemon, Process) {
    let tenant =
        format!("[[tenant]]\nname = \"all\"\nsources = [\"{CLIENT4}\"]\nrequests = \"{QUOTA}/h\"");
    let daemon = bed.start(&service(protocol, &tenant));
    let mut command = command(&bed.server);
    command.current_dir(bed.server.dir());
    let server = Process::spawn(command.stdout(Stdio::null()).stderr(Stdio::null()));
    wait_until("the server to listen", || {
        (bed.server.enter(|| TcpStream::connect(("127.0.0.1", PORT)))).is_ok()
    });
    (daemon, server)
}

/// Returns the refusals and the faults. A further connection is one too.
fn send(bed: &Testbed, burst: &Burst) -> (usize, usize) {
    let opened = connections_opened(&bed.client);
    let statuses = h2load::run(&bed.client, burst, &[], &vec![b'x'; burst.bytes.into()]);
    let count = |status| statuses.iter().filter(|it| **it == status).count();
    let reconnects = (connections_opened(&bed.client) - opened - 1) as usize;
    let refused = count(TOO_MANY_REQUESTS);
    (refused, burst.calls - count(OK) - refused + reconnects)
}

fn patient(mut site: Command) -> Command {
    site.arg(PATIENT);
    site
}

fn node(host: &Host) -> Command {
    Peer::node().command(host, &format!("server {PORT} 0"))
}

fn hypercorn(host: &Host) -> Command {
    let mut python = host.command(require("/usr/bin/python3", "python3"));
    python.arg("-B").arg(source("hypercorn_site.py"));
    python.arg(PORT.to_string());
    python
}

fn tomcat(host: &Host) -> Command {
    let jars = [
        ("tomcat10-embed-core", "libtomcat10-embed-java"),
        ("tomcat10-annotations-api", "libtomcat10-java"),
    ]
    .map(|(jar, package)| require(&format!("/usr/share/java/{jar}.jar"), package));
    let mut java = host.command(require("java", "default-jdk-headless"));
    java.env("CLASSPATH", env::join_paths(jars).unwrap());
    java.arg(source("TomcatPeer.java")).arg(PORT.to_string());
    java
}

fn caddy(host: &Host) -> Command {
    let config = format!(
        "{{\nadmin off\nservers {{\nprotocols h1 h2c\n}}\n}}\n\
         :{PORT} {{\nrespond /shop.Orders/Get ok\nrespond \"no such page\" 404\n}}"
    );
    let mut caddy = host.command(require("caddy", "caddy"));
    caddy.envs(["XDG_CONFIG_HOME", "XDG_DATA_HOME"].map(|it| (it, host.dir())));
    caddy.args(["run", "--adapter", "caddyfile", "--config"]);
    caddy.arg(host.write("Caddyfile", config));
    caddy
}

/// It has no setting to spare, and its `date` does not come last.
fn nghttpd(host: &Host) -> Command {
    fs::create_dir(host.dir().join("shop.Orders")).unwrap();
    host.write("shop.Orders/Get", "ok");
    let mut nghttpd = host.command(require("nghttpd", "nghttp2-server"));
    nghttpd.env("LD_PRELOAD", h2load::current_library());
    nghttpd.args(["--no-tls", "--header-table-size=4096", &PORT.to_string()]);
    nghttpd
}
