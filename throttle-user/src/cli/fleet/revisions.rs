//! `push`, `rollback`, `history` and `show`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use nix::unistd::{Uid, User, gethostname};

use super::{Listing, blocks, diff};
use crate::cli::{check, output};
use crate::fleet::revisions::{self, Head, Labels, Revision};
use crate::fleet::{Etcd, roster};
use crate::policy::{self, Fleet, Policy, Verdict, parse};
use crate::text::printable;

#[derive(clap::Args)]
pub struct PushArgs {
    /// A config without what only a host's own file may hold, such as `interfaces`
    file: PathBuf,
    /// Try it only on the hosts with this label; may be repeated
    #[arg(long = "label", short, value_name = "KEY=VALUE", value_parser = parse::label)]
    labels: Vec<(String, String)>,
    /// Push it even if it blocks etcd or your own SSH connection, or no host has the labels
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    writing: Writing,
}

#[derive(clap::Args)]
pub struct RollbackArgs {
    /// By default, the one that the latest replaced; this ends a trial
    revision: Option<u64>,
    #[command(flatten)]
    writing: Writing,
}

#[derive(clap::Args)]
struct Writing {
    /// A note for the history
    #[arg(long, short, value_name = "TEXT")]
    message: Option<String>,
    /// Fail unless this is still the latest revision; 0 for none
    #[arg(long, value_name = "REVISION")]
    expect: Option<u64>,
    /// Show what would change, and write nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
pub struct ShowArgs {
    /// By default, the latest
    revision: Option<u64>,
}

pub async fn push(args: &PushArgs, settings: &Fleet) -> Result<()> {
    let name = args.file.display().to_string();
    let config = policy::read_config(&args.file).map_err(|error| check::invalid(&error))?;
    let policy = Policy::parse_for_fleet(&name, &config).map_err(|error| check::invalid(&error))?;
    for warning in policy.warnings() {
        eprintln!("{}: warning: {warning}", printable(&name));
    }
    let labels: Labels = args.labels.iter().cloned().collect();
    ensure!(
        labels.len() == args.labels.len(),
        "a label is given twice; a host must have all of them, and has one value for each"
    );

    let etcd = Etcd::connect(settings).await?;
    let head = Head::read(&etcd).await?;
    let revision = Revision {
        labels,
        ..head.next(author(), args.writing.message.clone().unwrap_or_default())
    };
    if !args.force {
        let is_blocked = |address| {
            policy
                .lists
                .lookup(address)
                .is_some_and(|(_, it)| it.verdict == Verdict::Block)
        };
        blocks::refuse_lockout(settings, is_blocked)?;
        ensure!(
            revision.labels.is_empty()
                || roster::list(&etcd)
                    .await?
                    .iter()
                    .any(|host| revision.is_for(&host.labels)),
            "no live host has {}; `throttle fleet status` lists their labels, and --force pushes it anyway",
            describe(&revision.labels)
        );
    }
    args.writing
        .write(&etcd, &head, &revision, (&name, &config))
        .await
}

pub async fn rollback(args: &RollbackArgs, settings: &Fleet) -> Result<()> {
    let etcd = Etcd::connect(settings).await?;
    let head = Head::read(&etcd).await?;
    let latest = head.latest().context(NO_POLICY)?;
    let (name, config, fallback) = if let Some(number) = args.revision.or(latest.fallback) {
        let config = revisions::config(&etcd, number).await?;
        let earlier = revisions::history(&etcd)
            .await?
            .into_iter()
            .find(|it| it.number == number);
        (
            format!("revision {number}"),
            config,
            earlier.and_then(|it| it.fallback),
        )
    } else {
        ensure!(
            head.trial.is_some(),
            "revision {} replaced no other",
            latest.number
        );
        ("no policy".to_owned(), String::new(), None)
    };
    let message = match &args.writing.message {
        Some(note) => format!("back to {name}: {note}"),
        None => format!("back to {name}"),
    };
    // So a second rollback goes further back, and not to what the first one undid.
    let revision = Revision {
        fallback,
        ..head.next(author(), message)
    };
    args.writing
        .write(&etcd, &head, &revision, (&name, &config))
        .await
}

pub async fn history(listing: &Listing, settings: &Fleet) -> Result<()> {
    let etcd = Etcd::connect(settings).await?;
    let (head, history) = (Head::read(&etcd).await?, revisions::history(&etcd).await?);
    if listing.json {
        return output::json(&history);
    }
    if history.is_empty() {
        return output::line(NO_POLICY);
    }
    let rows = history.iter().map(|revision| {
        let in_force = [&head.stable, &head.trial]
            .into_iter()
            .flatten()
            .any(|it| it == revision);
        vec![
            format!(
                "{}{}",
                revision.number,
                if in_force { " (in force)" } else { "" }
            ),
            format!("{:.0}", revision.made),
            printable(&revision.author).into_owned(),
            if revision.labels.is_empty() {
                "all".to_owned()
            } else {
                describe(&revision.labels)
            },
            printable(&revision.message).into_owned(),
        ]
    });
    output::line(output::table(
        &["REVISION", "MADE", "BY", "HOSTS", "MESSAGE"],
        rows,
    ))
}

pub async fn show(args: &ShowArgs, settings: &Fleet) -> Result<()> {
    let etcd = Etcd::connect(settings).await?;
    let number = match args.revision {
        Some(number) => number,
        None => Head::read(&etcd).await?.latest().context(NO_POLICY)?.number,
    };
    let config = revisions::config(&etcd, number).await?;
    // TOML has no raw control characters, so a valid policy comes out as it was pushed.
    let mut out = io::BufWriter::new(io::stdout());
    for piece in config.split_inclusive(['\n', '\r', '\t']) {
        let text = piece.trim_end_matches(['\n', '\r', '\t']);
        write!(out, "{}{}", printable(text), &piece[text.len()..])?;
    }
    Ok(out.flush()?)
}

pub const NO_POLICY: &str = "no policy has been pushed";

pub fn describe(labels: &Labels) -> String {
    let pairs: Vec<_> = labels
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .collect();
    printable(&pairs.join(",")).into_owned()
}

impl Writing {
    async fn write(
        &self,
        etcd: &Etcd,
        head: &Head,
        revision: &Revision,
        (name, config): (&str, &str),
    ) -> Result<()> {
        let latest = revision.number - 1;
        if let Some(expected) = self.expect {
            ensure!(
                expected == latest,
                "the latest revision is {latest}, not {expected}; nothing was written"
            );
        }
        // What its hosts run now, or most of them if it is for all.
        let replaced = head.revision_for(&revision.labels);
        let (old_name, old) = match replaced {
            Some(Revision { number, .. }) => (
                format!("revision {number}"),
                revisions::find_config(etcd, *number).await?,
            ),
            None => ("no policy".to_owned(), None),
        };
        if old.as_deref() == Some(config)
            && head.latest().is_some_and(|it| it.labels == revision.labels)
        {
            return output::line(format_args!("nothing changes: {old_name} is the same"));
        }
        let mut plan = diff::between((&old_name, &old.unwrap_or_default()), (name, config));
        if let Some(Revision { number, labels, .. }) = &head.trial {
            plan = format!(
                "{plan}this ends the trial of revision {number} on {}\n",
                describe(labels)
            );
        }
        if self.dry_run {
            return output::line(format_args!(
                "{plan}dry run: nothing was written; the latest revision is {latest}"
            ));
        }
        // Before any output, so that a reader which stops early cannot keep it from being written.
        head.advance(etcd, revision, config).await?;
        let hosts = match describe(&revision.labels) {
            labels if labels.is_empty() => "all hosts".to_owned(),
            labels => format!("the hosts with {labels}"),
        };
        output::line(format_args!(
            "{plan}revision {} is pushed to {hosts}",
            revision.number
        ))
    }
}

fn author() -> String {
    let own = || Some(User::from_uid(Uid::current()).ok()??.name);
    let user = std::env::var("SUDO_USER")
        .ok()
        .or_else(own)
        .unwrap_or_default();
    format!("{user}@{}", gethostname().unwrap_or_default().display())
}
