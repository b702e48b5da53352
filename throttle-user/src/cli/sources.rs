//! `throttle sources`.

use anyhow::Result;

use super::{Global, output};
use crate::api::gate::{Source, Sources, SourcesQuery};

#[derive(clap::Args)]
pub struct Args {
    /// How many sources to show
    #[arg(long, value_name = "COUNT", default_value_t = SourcesQuery::default().limit)]
    limit: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args, global: &Global) -> Result<()> {
    let client = global.client()?;
    let sources: Sources = client.get_with("/v1/sources", &SourcesQuery { limit: args.limit })?;
    if args.json {
        return output::json(&sources);
    }
    let dropped = if client.status()?.dry_run {
        "WOULD DROP"
    } else {
        "DROPPED"
    };
    let header = ["SOURCE", "PASSED", dropped, "BYTES", "CONNECTIONS", "IDLE"];
    output::line(output::table(&header, sources.sources.into_iter().map(row)))
}

fn row(source: Source) -> Vec<String> {
    vec![
        source.source,
        source.passed.to_string(),
        source.dropped.to_string(),
        source.bytes.to_string(),
        (source.connections).map_or_else(|| "-".to_owned(), |open| open.to_string()),
        format!("{}s", source.idle_seconds),
    ]
}
