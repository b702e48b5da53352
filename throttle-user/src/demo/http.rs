//! As much of HTTP/1.1 as the model server and the load need: bodies with a length, or in chunks.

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
        self.read_through(b"\r\n\r\n").await.map(Head)
    }

    /// With no extensions and no trailers.
    pub async fn read_chunks(&mut self) -> io::Result<Vec<u8>> {
        let mut body = Vec::new();
        loop {
            let size = self.read_through(b"\r\n").await?;
            let size = usize::from_str_radix(size.trim_end(), 16).map_err(io::Error::other)?;
            body.extend(self.read_body(size).await?);
            if self.read_body(2).await? != b"\r\n" {
                return Err(io::ErrorKind::InvalidData.into());
            }
            if size == 0 {
                return Ok(body);
            }
        }
    }

    async fn read_through<const N: usize>(&mut self, mark: &[u8; N]) -> io::Result<String> {
        loop {
            if let Some(end) = self.unread.array_windows().position(|at| at == mark) {
                return Ok(String::from_utf8_lossy(&self.take(end + N)).into_owned());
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
