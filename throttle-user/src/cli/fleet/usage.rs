//! `throttle fleet usage`.

use anyhow::{Result, ensure};

use crate::api::usage::Period;
use crate::cli::usage::Format;
use crate::fleet::{Etcd, usage};
use crate::policy::Fleet;

#[derive(clap::Args)]
pub struct Args {
    /// The period of a row, in UTC: day or month
    #[arg(
        long,
        value_name = "PERIOD",
        default_value = "day",
        ignore_case = true,
        hide_possible_values = true
    )]
    by: Period,
    /// Show only this tenant
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// Show only this service
    #[arg(long, value_name = "NAME")]
    service: Option<String>,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: &Args, settings: &Fleet) -> Result<()> {
    ensure!(
        args.by != Period::Hour,
        "a fleet keeps days and months; `throttle usage --by hour` shows one host's hours"
    );
    let mut rows = usage::read(&Etcd::connect(settings).await?, args.by).await?;
    let chosen = |wanted: &Option<String>, name: &String| {
        wanted.as_ref().is_none_or(|wanted| wanted == name)
    };
    rows.retain(|row| chosen(&args.tenant, &row.tenant) && chosen(&args.service, &row.service));
    args.format.print(&rows)
}
