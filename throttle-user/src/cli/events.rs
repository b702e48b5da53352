//! `throttle events`.

use anyhow::{Context, Result};

use super::{Global, output, restart};
use crate::api::Event;

#[derive(clap::Args)]
pub struct Args {
    /// Keep printing events as they happen
    #[arg(long, short)]
    follow: bool,
    /// Print a JSON object on each line
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args, global: &Global) -> Result<()> {
    let client = global.client()?;
    if !args.follow {
        return (client.stream("/v1/events")?).try_for_each(|event| print(&event?, args));
    }
    let mut started = client.status()?.started;
    loop {
        for event in client
            .stream("/v1/events?follow=true")?
            .map_while(Result::ok)
        {
            print(&event, args)?;
        }
        started = restart::successor(&client, started)
            .context("the daemon has stopped")?
            .started;
    }
}

fn print(event: &Event, args: &Args) -> Result<()> {
    if args.json {
        output::line(serde_json::to_string(event)?)
    } else {
        output::line(format_args!("{:.3} {event}", event.time))
    }
}
