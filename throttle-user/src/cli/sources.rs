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
    let (dropped, refused) = if client.status()?.dry_run {
        ("WOULD DROP", "WOULD REFUSE")
    } else {
        ("DROPPED", "REFUSED")
    };
    let header = ["SOURCE", "PASSED", dropped, "BYTES", "CONNECTIONS", "IDLE"];
    output::line(output::table(
        &header,
        senders.sources.into_iter().map(source_row),
    ))?;
    if senders.clients.is_empty() {
        return Ok(());
    }
    let header = ["CLIENT", "REQUESTS", refused, "IDLE"];
    let clients = output::table(&header, senders.clients.iter().map(client_row));
    output::line(format_args!("\n{clients}"))
}

fn source_row(source: Source) -> Vec<String> {
    vec![
        source.source,
        source.passed.to_string(),
        source.dropped.to_string(),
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
        format!("{}s", client.idle_seconds),
    ]
}
