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
    let mut printed_until = None;
    loop {
        let events = client.stream::<Event>("/v1/events?follow=true")?;
        // A daemon begins with the events of the one before it.
        let until = printed_until;
        let is_old = |it: &Event| Some(it.time) <= until && it.time < started;
        for event in events.map_while(Result::ok).filter(|it| !is_old(it)) {
            printed_until = printed_until.max(Some(event.time));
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
