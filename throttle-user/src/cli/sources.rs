//! `throttle sources`.

use anyhow::Result;

use super::{Global, output};
use crate::api::Senders;
use crate::api::admission::ClientRequests;
use crate::api::gate::{Source, SourcesQuery};

#[derive(clap::Args)]
pub struct Args {
    /// How many sources, and how many clients, to show
    #[arg(long, value_name = "COUNT", default_value_t = SourcesQuery::default().limit)]
    limit: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args, global: &Global) -> Result<()> {
    let client = global.client()?;
    let senders: Senders = client.get_with("/v1/sources", &SourcesQuery { limit: args.limit })?;
    if args.json {
        return output::json(&senders);
    }
    let is_dry_run = client.status()?.dry_run;
    let Senders { sources, clients } = senders;

    let has_counted = is_dry_run || sources.iter().any(|it| it.would_drop > 0);
    let header = [
        "SOURCE",
        "PASSED",
        "DROPPED",
        "WOULD DROP",
        "BYTES",
        "CONNECTIONS",
        "IDLE",
    ];
    output::line(table(
        &header,
        sources.into_iter().map(source_row),
        has_counted,
    ))?;
    if clients.is_empty() {
        return Ok(());
    }
    let has_counted = is_dry_run || clients.iter().any(|it| it.would_refuse > 0);
    let header = ["CLIENT", "REQUESTS", "REFUSED", "WOULD REFUSE", "IDLE"];
    let clients = table(&header, clients.iter().map(client_row), has_counted);
    output::line(format_args!("\n{clients}"))
}

/// The fourth column is what a dry run only counted, and is left out unless `has_counted`.
fn table(header: &[&str], rows: impl Iterator<Item = Vec<String>>, has_counted: bool) -> String {
    fn shown<T>(mut cells: Vec<T>, has_counted: bool) -> Vec<T> {
        if !has_counted {
            cells.remove(3);
        }
        cells
    }
    let rows = rows.map(|row| shown(row, has_counted));
    output::table(&shown(header.to_vec(), has_counted), rows)
}

fn source_row(source: Source) -> Vec<String> {
    vec![
        source.source,
        source.passed.to_string(),
        source.dropped.to_string(),
        source.would_drop.to_string(),
        source.bytes.to_string(),
        (source.connections).map_or_else(|| "-".to_owned(), |open| open.to_string()),
        format!("{}s", source.idle_seconds),
    ]
}

fn client_row(client: &ClientRequests) -> Vec<String> {
    vec![
        client.client.to_string(),
        client.requests.to_string(),
        client.refused.to_string(),
        client.would_refuse.to_string(),
        format!("{}s", client.idle_seconds),
    ]
}
