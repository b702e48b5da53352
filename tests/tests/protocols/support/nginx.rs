//! nginx on the testbed's server, in front of backends that a test controls.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};

use throttle::demo::{Server, ServerSpec, ServiceTime};
use throttle_tests::{Daemon, Process, SERVER4, Testbed, require, succeed, wait_for};

use super::http::Connection;
use super::{connect, service, wait_for_port};

// These agree with nginx.conf.
pub const HTTP_PORT: u16 = 8080;
pub const HTTP2_PORT: u16 = 8081;
pub const TLS_PORT: u16 = 8443;
pub const HTTP2_TLS_PORT: u16 = 8444;
const MODEL_PORT: u16 = 9000;
const MANUAL_PORT: u16 = 9001;
pub const WEBSOCKET_PORT: u16 = 9002;

/// The file `/page`. Its text looks like HTTP, to mislead anything that guesses where responses end.
pub fn page() -> Vec<u8> {
    b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n0\r\n\r\n".repeat(2000)
}

pub struct Site {
    _nginx: Process,
    /// Answers `/model`.
    pub model: Server,
    manual: TcpListener,
    pub bed: Testbed,
}

impl Site {
    pub fn new() -> Self {
        Self::on(Testbed::new())
    }

    pub fn on(bed: Testbed) -> Self {
        let host = &bed.server;
        host.write("page", page());
        let certify = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
                       -subj /CN=site -keyout key.pem -out certificate.pem";
        let mut openssl = host.command(require("openssl", "openssl"));
        succeed(openssl.args(certify.split(' ')).current_dir(host.dir()));
        let config = host.write("nginx.conf", include_str!("nginx.conf"));
        let mut nginx = host.command(require("nginx", "nginx-light"));
        nginx.args(["-e", "stderr", "-p"]).arg(host.dir());
        let nginx = Process::spawn(nginx.arg("-c").arg(config));

        let model = ServerSpec::new(MODEL_PORT, 64, ServiceTime::millis(1));
        let manual = host.enter(|| TcpListener::bind(("127.0.0.1", MANUAL_PORT)).unwrap());
        manual.set_nonblocking(true).unwrap();
        wait_for_port(host, TLS_PORT);
        Self {
            _nginx: nginx,
            model: Server::start(host, model).unwrap(),
            manual,
            bed,
        }
    }

    /// Allows one request at a time on the HTTP port.
    pub fn protect(&self) -> Daemon {
        self.bed.start(&service(HTTP_PORT, "http", "limit = 1"))
    }

    /// The same, but a response that has begun no longer counts.
    pub fn protect_until_first_byte(&self) -> Daemon {
        self.bed
            .start(&service(HTTP_PORT, "http", "limit = 1\nstrict = false"))
    }

    pub fn connect(&self) -> Connection {
        Connection::new(connect(&self.bed.client, (SERVER4, HTTP_PORT)).unwrap())
    }

    /// Sends a request that the test answers by hand, again until it is admitted.
    pub fn manual_request(&self) -> Manual {
        let mut client = self.connect();
        client.send("GET /manual", "");
        let (backend, _) = wait_for("nginx to pass a request on", || {
            if has_input(client.0.get_ref()) {
                client = self.connect();
                client.send("GET /manual", "");
            }
            self.manual.accept().ok()
        });
        // Closing with the request unread would reset the connection.
        let lines = BufReader::new(&backend).lines().map(Result::unwrap);
        lines.take_while(|line| !line.is_empty()).for_each(drop);
        backend.set_nodelay(true).unwrap();
        Manual { backend, client }
    }

    /// Whether a request is refused just now.
    pub fn is_busy(&self) -> bool {
        self.connect().get("/empty") == 503
    }

    /// How many requests for `path` nginx has read and finished with.
    pub fn logged(&self, path: &str) -> usize {
        let log = fs::read_to_string(self.bed.server.dir().join("access.log")).unwrap();
        log.matches(&format!(" {path} HTTP/")).count()
    }

    /// Runs `client` while another request holds the only slot, and expects `refusal` from it.
    #[track_caller]
    pub fn assert_refused<T: PartialEq + std::fmt::Debug>(
        &self,
        refusal: &T,
        mut client: impl FnMut() -> T,
    ) {
        wait_for("a slot to be held for a whole request", || {
            let _slot = self.manual_request();
            let seen = client();
            // On a slow machine the slot's lease can run out first, which calls for another try.
            let is_wrong = seen != *refusal && self.is_busy();
            assert!(!is_wrong, "expected {refusal:?}, got {seen:?}");
            (seen == *refusal).then_some(())
        });
    }
}

/// A request that nginx has passed to the test. It holds a slot until it is answered or dropped.
pub struct Manual {
    /// What is written here goes to the client, through nginx.
    pub backend: TcpStream,
    pub client: Connection,
}

fn has_input(socket: &TcpStream) -> bool {
    socket.set_nonblocking(true).unwrap();
    let peeked = socket.peek(&mut [0]);
    socket.set_nonblocking(false).unwrap();
    peeked.is_ok()
}
