//! A connection to one member of etcd. Keys are relative to the fleet's prefix, every call has a
//! deadline, and errors are sentences.

use std::error::Error as _;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use etcd_client::{
    Certificate, Client, ConnectOptions, DeleteOptions, GetOptions, GetResponse, Identity,
    KeyValue, KvClient, PutOptions, ResponseHeader, TlsOptions, Txn, WatchOptions, WatchStream,
};
use serde::de::DeserializeOwned;

use super::keys;
use crate::policy::Fleet;

/// Outlasts the election of a new leader.
const DEADLINE: Duration = Duration::from_secs(5);
/// Room for the demand of a whole fleet in one answer.
const MAX_ANSWER_BYTES: usize = 256 << 20;
/// Keys under a prefix that are read at once, when each may be large.
const PAGE_KEYS: i64 = 100;
/// A release that changes the layout of keys or values takes another.
const LAYOUT: &str = "v1/";

pub struct Etcd {
    client: Client,
    kv: KvClient,
    root: String,
}

impl Etcd {
    /// Connects to the first of the endpoints that can serve a read.
    pub async fn connect(settings: &Fleet) -> Result<Self> {
        let mut failures = Vec::new();
        for url in &settings.etcd {
            match Box::pin(Self::connect_to(url, settings)).await {
                Ok(etcd) => return Ok(etcd),
                Err(error) => failures.push(format!("{url}: {error:#}")),
            }
        }
        bail!("cannot use etcd at {}", failures.join("; "))
    }

    /// Reads the files of credentials each time, so that they can be rotated.
    pub(super) async fn connect_to(url: &str, settings: &Fleet) -> Result<Self> {
        // A member that is cut off from the others would keep a watch open and silent.
        let mut options = ConnectOptions::new().with_require_leader(true);
        if settings.uses_tls() {
            options = options.with_tls(tls(settings).await?);
        }
        if let Some((user, file)) = settings.user.as_ref().zip(settings.password_file.as_ref()) {
            let text = read(file).await?;
            let password = text
                .trim_start_matches('\u{feff}')
                .trim_end_matches(['\r', '\n']);
            options = options
                .with_user(user, password)
                .with_auto_token_refresh(true);
        }
        let client = call(Client::connect([url], Some(options))).await?;
        let etcd = Self {
            kv: client
                .kv_client()
                .max_decoding_message_size(MAX_ANSWER_BYTES),
            client,
            root: format!("{}{LAYOUT}", settings.prefix),
        };
        etcd.get(keys::HEAD, GetOptions::new().with_count_only())
            .await?;
        Ok(etcd)
    }

    /// Whether etcd still holds its first revision after very many: it will fill up.
    pub async fn is_never_compacted(&self) -> bool {
        /// Several hours of a small fleet.
        const MANY_REVISIONS: i64 = 200_000;

        let first = self
            .get(keys::HEAD, GetOptions::new().with_revision(1))
            .await;
        first.is_ok_and(|answer| revision(answer.header()) > MANY_REVISIONS)
    }

    pub(super) fn client(&self) -> Client {
        self.client.clone()
    }

    pub(super) fn absolute(&self, key: &str) -> String {
        format!("{}{key}", self.root)
    }

    pub(super) fn relative<'a>(&self, entry: &'a KeyValue) -> &'a str {
        let key = entry.key_str().unwrap_or_default();
        key.strip_prefix(&self.root).unwrap_or_default()
    }

    pub(super) async fn get(&self, key: &str, options: GetOptions) -> Result<GetResponse> {
        call(self.kv.clone().get(self.absolute(key), Some(options))).await
    }

    pub(super) async fn entry(&self, key: &str) -> Result<Option<KeyValue>> {
        Ok(self.get(key, GetOptions::new()).await?.take_kvs().pop())
    }

    /// The JSON values under `prefix`, in order of key.
    pub(super) async fn list<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<T>> {
        let answer = self.get(prefix, GetOptions::new().with_prefix()).await?;
        answer.kvs().iter().map(json).collect()
    }

    /// Visits the entries under `prefix`, which ends with `/`, a page at a time.
    pub(super) async fn scan(
        &self,
        prefix: &str,
        mut visit: impl FnMut(&KeyValue) -> Result<()>,
    ) -> Result<()> {
        // '0' follows '/'.
        let end = self.absolute(&format!("{}0", prefix.trim_end_matches('/')));
        let mut start = self.absolute(prefix).into_bytes();
        loop {
            let options = GetOptions::new().with_range(&*end).with_limit(PAGE_KEYS);
            let page = call(self.kv.clone().get(start, Some(options))).await?;
            page.kvs().iter().try_for_each(&mut visit)?;
            match page.kvs().last().filter(|_| page.more()) {
                Some(last) => start = [last.key(), &[0]].concat(),
                None => return Ok(()),
            }
        }
    }

    /// Returns the revision of the write. A `lease` of 0 is none.
    pub(super) async fn put(&self, key: &str, value: Vec<u8>, lease: i64) -> Result<i64> {
        let options = Some(PutOptions::new().with_lease(lease));
        let answer = call(self.kv.clone().put(self.absolute(key), value, options)).await?;
        Ok(revision(answer.header()))
    }

    pub(super) async fn delete(&self, key: &str, options: DeleteOptions) -> Result<()> {
        call(self.kv.clone().delete(self.absolute(key), Some(options)))
            .await
            .map(drop)
    }

    /// Whether its conditions held. Its keys must be [`Self::absolute`].
    pub(super) async fn transact(&self, transaction: Txn) -> Result<bool> {
        Ok(call(self.kv.clone().txn(transaction)).await?.succeeded())
    }

    pub(super) async fn grant_lease(&self, life: Duration) -> Result<i64> {
        let seconds = life.as_secs_f64().ceil() as i64;
        Ok(call(self.client().lease_grant(seconds, None)).await?.id())
    }

    pub(super) async fn watch(&self, prefix: &str, from_revision: i64) -> Result<WatchStream> {
        let options = WatchOptions::new()
            .with_prefix()
            .with_start_revision(from_revision);
        let mut client = self
            .client
            .watch_client()
            .max_decoding_message_size(MAX_ANSWER_BYTES);
        call(client.watch(self.absolute(prefix), Some(options))).await
    }
}

pub(super) fn revision(header: Option<&ResponseHeader>) -> i64 {
    header.map_or(0, ResponseHeader::revision)
}

pub(super) fn json<T: DeserializeOwned>(entry: &KeyValue) -> Result<T> {
    serde_json::from_slice(entry.value()).with_context(|| {
        let key = String::from_utf8_lossy(entry.key());
        format!("the key {} is damaged", crate::text::printable(&key))
    })
}

pub(super) async fn call<T>(
    request: impl Future<Output = Result<T, etcd_client::Error>>,
) -> Result<T> {
    // The client's futures are kilobytes each, and would add up in those that hold several.
    match tokio::time::timeout(DEADLINE, Box::pin(request)).await {
        Ok(answer) => answer.map_err(plain),
        Err(_) => bail!("no answer within {} s", DEADLINE.as_secs()),
    }
}

/// The client's own wording is a dump of the gRPC status.
pub(super) fn plain(error: etcd_client::Error) -> anyhow::Error {
    let root_cause = |first| {
        std::iter::successors(first, |cause: &&dyn std::error::Error| (*cause).source()).last()
    };
    let (message, cause) = match &error {
        etcd_client::Error::GRpcStatus(status) => {
            (status.message().to_owned(), root_cause(status.source()))
        }
        etcd_client::Error::TransportError(error) => {
            (error.to_string(), root_cause(error.source()))
        }
        _ => return error.into(),
    };
    anyhow!("{}", cause.map_or(message, ToString::to_string))
}

async fn tls(settings: &Fleet) -> Result<TlsOptions> {
    let mut tls = match &settings.ca_file {
        Some(file) => TlsOptions::new().ca_certificate(Certificate::from_pem(read(file).await?)),
        None => TlsOptions::new().with_native_roots(),
    };
    if let Some((cert, key)) = settings.cert_file.as_ref().zip(settings.key_file.as_ref()) {
        tls = tls.identity(Identity::from_pem(read(cert).await?, read(key).await?));
    }
    Ok(tls)
}

async fn read(file: &Path) -> Result<String> {
    (tokio::fs::read_to_string(file).await)
        .with_context(|| format!("cannot read {}", file.display()))
}
