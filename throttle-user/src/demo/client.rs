//! One HTTP exchange, with the response checked strictly.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::sys::socket::{setsockopt, sockopt};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpSocket;
use tokio::time::timeout;

use super::Outcome;
use super::http::{Connection, FILLER, FILLER_HEADER, has_body};

/// A source address, or the kernel's choice, and a server.
pub type Endpoints = (Option<IpAddr>, SocketAddr);

pub struct Request {
    pub method: String,
    pub bytes: Vec<u8>,
}

pub struct Answer {
    pub outcome: Outcome,
    pub retry_after: Option<Duration>,
    pub ended: Instant,
}

impl Answer {
    fn now(outcome: Outcome, retry_after: Option<Duration>) -> Self {
        Self {
            outcome,
            retry_after,
            ended: Instant::now(),
        }
    }
}

pub struct Client {
    timeout: Duration,
    idle: Mutex<HashMap<Endpoints, Vec<Connection>>>,
}

impl Client {
    pub fn new(timeout: Duration) -> Self {
        let idle = Mutex::default();
        Self { timeout, idle }
    }

    pub async fn send(&self, endpoints: Endpoints, request: &Request) -> Answer {
        let outcome = match timeout(self.timeout, self.exchange(endpoints, request)).await {
            Ok(Ok(answer)) => return answer,
            Ok(Err(error)) => match error.kind() {
                ErrorKind::ConnectionRefused
                | ErrorKind::ConnectionReset
                | ErrorKind::BrokenPipe
                | ErrorKind::UnexpectedEof => Outcome::Reset,
                ErrorKind::InvalidData => Outcome::Corrupt,
                _ => Outcome::Error,
            },
            Err(_) => Outcome::Timeout,
        };
        Answer::now(outcome, None)
    }

    async fn exchange(&self, endpoints: Endpoints, request: &Request) -> io::Result<Answer> {
        let mut connection = match self.reuse(endpoints)? {
            Some(connection) => connection,
            None => connect(endpoints).await?,
        };
        connection.socket.write_all(&request.bytes).await?;
        connection.read_more().await?;
        let (answer, closes) = read_response(&mut connection, &request.method)
            .await
            .ok_or(ErrorKind::InvalidData)?;
        if closes {
            // Closing second leaves TIME_WAIT to the server, so the client never runs out of ports.
            let patience = self.timeout;
            tokio::spawn(async move { timeout(patience, connection.read_more()).await });
        } else {
            self.idle().entry(endpoints).or_default().push(connection);
        }
        Ok(answer)
    }

    fn reuse(&self, endpoints: Endpoints) -> io::Result<Option<Connection>> {
        let mut idle = self.idle();
        while let Some(connection) = idle.get_mut(&endpoints).and_then(Vec::pop) {
            match connection.socket.try_read(&mut [0]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(Some(connection)),
                Ok(1..) => return Err(ErrorKind::InvalidData.into()),
                Ok(0) | Err(_) => {}
            }
        }
        Ok(None)
    }

    fn idle(&self) -> MutexGuard<'_, HashMap<Endpoints, Vec<Connection>>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn connect((source, server): Endpoints) -> io::Result<Connection> {
    let socket = match server {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    if let Some(source) = source {
        // A source may be local through a route alone, with no interface that bears it.
        setsockopt(&socket, sockopt::IpFreebind, &true)?;
        setsockopt(&socket, sockopt::IpBindAddressNoPort, &true)?;
        socket.bind(SocketAddr::new(source, 0))?;
    }
    Connection::new(socket.connect(server).await?)
}

/// The answer and whether the server closes after it, or `None` if anything is wrong with it.
async fn read_response(connection: &mut Connection, method: &str) -> Option<(Answer, bool)> {
    let head = connection.read_head().await.ok()?;
    let status = head.word(1).parse().ok()?;
    let body = if !has_body(method, status) {
        Vec::new()
    } else if head.header("transfer-encoding") == Some("chunked") {
        connection.read_chunks().await.ok()?
    } else {
        connection.read_body(head.content_length()?).await.ok()?
    };
    let retry_after = head.header("retry-after").and_then(|it| it.parse().ok());
    let is_sound = head.word(0).starts_with("HTTP/1.")
        && connection.unread.is_empty()
        && (head.header(FILLER_HEADER).is_none() || body.iter().all(|&it| it == FILLER));
    let answer = Answer::now(
        Outcome::Status(status),
        retry_after.map(Duration::from_secs),
    );
    is_sound.then(|| (answer, head.closes()))
}
