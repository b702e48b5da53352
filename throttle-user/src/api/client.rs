//! A blocking client of the API. Do not use it inside an async runtime.

use std::io::{self, BufReader};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use reqwest::Method;
use reqwest::blocking::{RequestBuilder, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Failure, SOCKET_NAME, Status};

/// Long enough for a reload of the largest block list on a busy host.
const ANSWER_TIMEOUT: Duration = Duration::from_mins(1);
/// For an answer that takes the daemon no work. One that is stopped or frozen still accepts
/// connections, and would carry out a request on waking, long after its sender gave up.
const SIGN_OF_LIFE_TIMEOUT: Duration = Duration::from_secs(3);
/// So that a burst of requests asks for one sign.
const ALIVE_FOR: Duration = Duration::from_secs(1);

/// Nothing listens on the run directory's socket.
#[derive(Debug, thiserror::Error)]
#[error("no daemon is running at {}; start one with `throttle run`", .0.display())]
pub struct NoDaemon(PathBuf);

pub struct Client {
    http: reqwest::blocking::Client,
    socket: PathBuf,
    patience: Duration,
    alive_at: Mutex<Option<Instant>>,
}

impl Client {
    /// A client of the daemon in `run_dir`. It connects on first use.
    pub fn new(run_dir: &Path) -> Result<Self> {
        let socket = run_dir.join(SOCKET_NAME);
        let http = reqwest::blocking::Client::builder()
            .unix_socket(socket.as_path())
            .tls_built_in_root_certs(false)
            .timeout(None)
            .build()?;
        Ok(Self {
            http,
            socket,
            patience: ANSWER_TIMEOUT,
            alive_at: Mutex::default(),
        })
    }

    /// Waits no longer than this for an answer.
    #[must_use]
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    pub fn status(&self) -> Result<Status> {
        self.get("/v1/status")
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.answer(self.request(Method::GET, path))
    }

    pub fn get_with<T: DeserializeOwned>(&self, path: &str, query: &impl Serialize) -> Result<T> {
        self.answer(self.request(Method::GET, path).query(query))
    }

    pub fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        self.answer(self.request(Method::POST, path).json(body))
    }

    pub fn delete<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.answer(self.request(Method::DELETE, path))
    }

    /// The JSON values of an answer that may never end, as they come.
    pub fn stream<T: DeserializeOwned>(
        &self,
        path: &str,
    ) -> Result<impl Iterator<Item = Result<T>> + use<T>> {
        let body = BufReader::new(self.send(self.request(Method::GET, path))?);
        let values = serde_json::Deserializer::from_reader(body).into_iter();
        Ok(values.map(|value| value.context("the daemon stopped answering")))
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("http://throttle{path}"))
    }

    fn answer<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        self.send(request.timeout(self.patience))?
            .json()
            .context("cannot read the daemon's answer; after an upgrade, run `throttle restart`")
    }

    fn require_sign_of_life(&self) -> Result<()> {
        let mut alive_at = self.alive_at.lock().unwrap_or_else(PoisonError::into_inner);
        if alive_at.is_some_and(|it| it.elapsed() < ALIVE_FOR) {
            return Ok(());
        }
        // There is no such route, so the answer waits for no other thread of the daemon.
        let timeout = SIGN_OF_LIFE_TIMEOUT.min(self.patience);
        match self.request(Method::HEAD, "/").timeout(timeout).send() {
            Ok(_) => *alive_at = Some(Instant::now()),
            Err(error) if error.is_timeout() => bail!(
                "the daemon at {} did not answer within {timeout:?}, so nothing was asked of it; \
                 if it is stopped, resume it with `kill -CONT`",
                self.socket.display()
            ),
            Err(error) => return Err(self.unreachable(error)),
        }
        Ok(())
    }

    fn send(&self, request: RequestBuilder) -> Result<Response> {
        self.require_sign_of_life()?;
        let response = request.send().map_err(|error| self.unreachable(error))?;
        let code = response.status();
        if code.is_success() {
            return Ok(response);
        }
        match response.json::<Failure>() {
            Ok(failure) => bail!(failure.error),
            Err(_) => bail!("the daemon answered {code}"),
        }
    }

    fn unreachable(&self, error: reqwest::Error) -> anyhow::Error {
        let error = anyhow::Error::from(error);
        let socket = self.socket.display();
        let cause = error.chain().find_map(|it| it.downcast_ref::<io::Error>());
        match cause.map(io::Error::kind) {
            Some(io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) => {
                NoDaemon(self.socket.clone()).into()
            }
            Some(io::ErrorKind::PermissionDenied) => {
                anyhow!("only root and the config's `group` may use {socket}; try sudo")
            }
            _ => anyhow!(
                "the daemon at {socket} did not answer: {}",
                error.root_cause()
            ),
        }
    }
}
