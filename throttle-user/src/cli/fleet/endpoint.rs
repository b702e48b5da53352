//! Which etcd a command talks to, and as whom.

use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result, bail};

use crate::cli::Global;
use crate::policy::{Flags, Fleet, Layers, parse};

#[derive(clap::Args)]
#[command(next_help_heading = "Reaching etcd")]
pub struct Endpoint {
    /// A member of etcd; may be repeated [default: those of --config, else the running daemon's]
    #[arg(long, global = true, value_name = "URL", env = "THROTTLE_ETCD", value_delimiter = ',', value_parser = parse::etcd_url)]
    etcd: Vec<String>,
    /// Take these settings from the `fleet` table of a host's config
    #[arg(long, short, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The start of the fleet's keys [default: /throttle/]
    #[arg(long, global = true, value_parser = parse::key_prefix)]
    prefix: Option<String>,
    /// The authority that signed etcd's certificate [default: the system's]
    #[arg(long, global = true, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// A client certificate, in PEM
    #[arg(long, global = true, value_name = "FILE")]
    cert_file: Option<PathBuf>,
    /// Its private key
    #[arg(long, global = true, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// A user of etcd
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,
    /// The file that holds that user's password
    #[arg(long, global = true, value_name = "FILE")]
    password_file: Option<PathBuf>,
}

impl Endpoint {
    pub fn settings(&self, global: &Global) -> Result<Fleet> {
        let base = match &self.config {
            Some(file) => {
                // A bad list file is no reason to keep anyone from the fleet.
                let layers = Layers::load(Some(file), &Flags::default())?;
                (layers.policy([], SystemTime::now())?.fleet)
                    .with_context(|| format!("{} has no [fleet] table", file.display()))?
            }
            None if self.etcd.is_empty() => {
                of_daemon(global).context("name etcd with --etcd URL or --config FILE")?
            }
            None => Fleet::default(),
        };
        let settings = Fleet {
            etcd: if self.etcd.is_empty() {
                base.etcd
            } else {
                self.etcd.clone()
            },
            prefix: self.prefix.clone().unwrap_or(base.prefix),
            ca_file: self.ca_file.clone().or(base.ca_file),
            cert_file: self.cert_file.clone().or(base.cert_file),
            key_file: self.key_file.clone().or(base.key_file),
            user: self.user.clone().or(base.user),
            password_file: self.password_file.clone().or(base.password_file),
            ..base
        };
        if let Some((_, flaw)) = settings.flaw() {
            bail!("cannot reach etcd with these settings: {flaw}");
        }
        Ok(settings)
    }
}

fn of_daemon(global: &Global) -> Result<Fleet> {
    let status = global.client()?.status()?;
    Ok(status
        .fleet
        .context("this host's daemon is in no fleet")?
        .settings)
}
