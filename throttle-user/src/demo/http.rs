//! As much of HTTP/1.1 as the model server and the load need: messages framed by `Content-Length`.

use std::io;

use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

/// The model server fills its bodies with this byte and says so in [`FILLER_HEADER`], so that the
/// load can tell when anything was spliced into one.
pub const FILLER: u8 = b'.';
pub const FILLER_HEADER: &str = "X-Filled";

/// The start line and headers of a message.
pub struct Head(String);

impl Head {
    /// One of the three parts of the start line.
    pub fn word(&self, index: usize) -> &str {
        self.0.split([' ', '\r']).nth(index).unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.0.split('\n').skip(1).find_map(|line| {
            let value = line.get(name.len()..)?.strip_prefix(':')?;
            let matches = line[..name.len()].eq_ignore_ascii_case(name);
            matches.then(|| value.trim())
        })
    }

    pub fn content_length(&self) -> Option<usize> {
        self.header("content-length")?.parse().ok()
    }

    pub fn closes(&self) -> bool {
        self.header("connection")
            .is_some_and(|value| value.eq_ignore_ascii_case("close"))
    }
}

/// A socket, with the bytes read from it that no message has used yet.
pub struct Connection {
    pub socket: TcpStream,
    pub unread: Vec<u8>,
}

impl Connection {
    pub fn new(socket: TcpStream) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        let unread = Vec::with_capacity(1024);
        Ok(Self { socket, unread })
    }

    pub async fn read_head(&mut self) -> io::Result<Head> {
        loop {
            let end = self.unread.array_windows().position(|at| at == b"\r\n\r\n");
            if let Some(end) = end {
                let head = self.take(end + 4);
                return Ok(Head(String::from_utf8_lossy(&head).into_owned()));
            }
            self.read_more().await?;
        }
    }

    pub async fn read_body(&mut self, length: usize) -> io::Result<Vec<u8>> {
        while self.unread.len() < length {
            self.read_more().await?;
        }
        Ok(self.take(length))
    }

    pub async fn read_more(&mut self) -> io::Result<()> {
        match self.socket.read_buf(&mut self.unread).await? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
    }

    fn take(&mut self, length: usize) -> Vec<u8> {
        let taken = self.unread[..length].to_vec();
        self.unread.drain(..length);
        taken
    }
}

/// Whether a response carries a body (RFC 9112, section 6.3).
pub fn has_body(method: &str, status: u16) -> bool {
    method != "HEAD" && !matches!(status, 100..200 | 204 | 304)
}
