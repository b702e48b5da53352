//! An HTTP client that sends and reads exactly when a test says, and checks all framing.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

pub struct Connection(pub BufReader<TcpStream>);

#[derive(Debug)]
pub struct Head {
    pub status: u16,
    /// By name in lower case.
    pub headers: HashMap<String, String>,
}

impl Connection {
    pub fn new(socket: TcpStream) -> Self {
        Self(BufReader::new(socket))
    }

    /// Sends a request in one segment. `start` is like `GET /`; `headers` are whole lines.
    pub fn send(&mut self, start: &str, headers: &str) {
        let request = format!("{start} HTTP/1.1\r\nHost: site\r\n{headers}\r\n");
        // After a refusal the connection may be gone; what was received shows that.
        self.0.get_mut().write_all(request.as_bytes()).ok();
    }

    /// The status of a whole exchange.
    #[track_caller]
    pub fn get(&mut self, path: &str) -> u16 {
        self.send(&format!("GET {path}"), "");
        let head = self.head();
        self.body(&head);
        head.status
    }

    #[track_caller]
    pub fn head(&mut self) -> Head {
        let line = self.line();
        let status = line.strip_prefix("HTTP/1.1 ");
        let status = status.and_then(|rest| rest.get(..3)?.parse().ok());
        let status = status.unwrap_or_else(|| panic!("not a status line: {line:?}"));
        let mut headers = HashMap::new();
        while let Some((name, value)) = self.line().split_once(": ") {
            headers.insert(name.to_lowercase(), value.to_owned());
        }
        Head { status, headers }
    }

    /// The body that follows `head`, which must not be the answer to a `HEAD`.
    #[track_caller]
    pub fn body(&mut self, head: &Head) -> Vec<u8> {
        if matches!(head.status, 204 | 304) {
            return Vec::new();
        }
        if let Some(length) = head.headers.get("content-length") {
            return self.bytes(length.parse().unwrap());
        }
        assert_eq!(head.headers["transfer-encoding"], "chunked");
        let chunks = std::iter::repeat_with(|| self.chunk());
        chunks.take_while(|it| !it.is_empty()).flatten().collect()
    }

    #[track_caller]
    pub fn chunk(&mut self) -> Vec<u8> {
        let line = self.line();
        let length = usize::from_str_radix(&line, 16);
        let chunk = self.bytes(length.unwrap_or_else(|_| panic!("not a chunk size: {line:?}")));
        assert_eq!(self.line(), "", "a chunk is longer than its size");
        chunk
    }

    #[track_caller]
    pub fn bytes(&mut self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.0.read_exact(&mut bytes).expect("a whole response");
        bytes
    }

    #[track_caller]
    fn line(&mut self) -> String {
        let mut line = String::new();
        self.0.read_line(&mut line).expect("a line of a response");
        let ended = line.strip_suffix("\r\n");
        ended
            .unwrap_or_else(|| panic!("the response ends at {line:?}"))
            .to_owned()
    }
}
