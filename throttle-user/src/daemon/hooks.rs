//! Runs the operator's commands and webhooks on events, away from the control loop.
//!
//! Each hook has its own worker and backlog, so it sees events in order, one at a time, and a
//! slow one delays only itself.

use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, gethostname};
use serde::Serialize;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{OnceCell, broadcast, watch};

use crate::api::{Event, EventKind};
use crate::policy::{Hook, HookAction, HookEvent, Policy, limits};

/// Events that may wait for one hook: one for every pool at once. Beyond that the oldest go,
/// since the newest say how things stand.
const BACKLOG: usize = limits::MAX_POOLS;

/// Starts following `events`. A hook that fails is reported there, as a warning.
pub fn spawn(events: &broadcast::Sender<Event>, policy: watch::Receiver<Arc<Policy>>) {
    tokio::spawn(dispatch(events.subscribe(), events.clone(), policy));
}

async fn dispatch(
    mut events: broadcast::Receiver<Event>,
    warnings: broadcast::Sender<Event>,
    policy: watch::Receiver<Arc<Policy>>,
) {
    let mut workers: Vec<(Hook, broadcast::Sender<Event>)> = Vec::new();
    while let Some(event) = next(&mut events, "the hooks").await {
        let hooks = policy.borrow().hooks.clone();
        // A worker that a reload removed ends once its backlog is done.
        workers.retain(|(hook, _)| hooks.contains(hook));
        for hook in hooks {
            if workers.iter().all(|(running, _)| *running != hook) {
                let (backlog, waiting) = broadcast::channel(BACKLOG);
                tokio::spawn(work(hook.clone(), waiting, warnings.clone()));
                workers.push((hook, backlog));
            }
        }
        for (hook, backlog) in &workers {
            if hook.on.iter().any(|on| kind_of(*on) == event.kind) {
                backlog.send(event.clone()).ok();
            }
        }
    }
}

fn kind_of(on: HookEvent) -> EventKind {
    match on {
        HookEvent::SoftLimit => EventKind::SoftLimit,
        HookEvent::Shedding => EventKind::Shedding,
        HookEvent::Level => EventKind::Level,
        HookEvent::Recovered => EventKind::Recovered,
    }
}

async fn next(events: &mut broadcast::Receiver<Event>, reader: &str) -> Option<Event> {
    loop {
        match events.recv().await {
            Ok(event) => return Some(event),
            Err(RecvError::Lagged(missed)) => log::warn!("{reader} missed {missed} events"),
            Err(RecvError::Closed) => return None,
        }
    }
}

async fn work(
    hook: Hook,
    mut backlog: broadcast::Receiver<Event>,
    warnings: broadcast::Sender<Event>,
) {
    let name = name_of(&hook.action);
    while let Some(event) = next(&mut backlog, &name).await {
        if let Err(error) = call(&hook, &event).await {
            let message = format!("failed on {}: {error:#}", event.kind);
            warnings
                .send(Event::new(EventKind::Warning, &name, message))
                .ok();
        }
    }
}

/// Leaves out arguments, paths and passwords, where tokens live.
fn name_of(action: &HookAction) -> String {
    let target = match action {
        HookAction::Command(words) => words.first().cloned(),
        HookAction::Url(url) => reqwest::Url::parse(url)
            .ok()
            .map(|url| url.origin().ascii_serialization()),
    };
    format!("hook {}", target.unwrap_or_default())
}

#[derive(Serialize)]
struct Payload<'a> {
    host: String,
    #[serde(flatten)]
    event: &'a Event,
}

async fn call(hook: &Hook, event: &Event) -> Result<()> {
    let host = gethostname()?.to_string_lossy().into_owned();
    let payload = Payload { host, event };
    let action = async {
        match &hook.action {
            HookAction::Command(words) => run_command(words, &payload).await,
            HookAction::Url(url) => post(url, &payload).await,
        }
    };
    let timeout = humantime::format_duration(hook.timeout);
    tokio::time::timeout(hook.timeout, action)
        .await
        .map_err(|_| anyhow!("stopped after its timeout of {timeout}"))?
}

async fn run_command(words: &[String], payload: &Payload<'_>) -> Result<()> {
    let (program, arguments) = words.split_first().context("the command is empty")?;
    let event = payload.event;
    let figures = event.figures.iter().map(|(name, value)| {
        let name = format!("THROTTLE_{}", name.to_uppercase());
        (name, value.to_string())
    });
    let grounds = (event.reason.iter().zip(event.signal)).flat_map(|(reason, signal)| {
        [
            ("THROTTLE_STATE", reason.state.to_string()),
            ("THROTTLE_REASON", reason.message.to_string()),
            ("THROTTLE_SIGNAL", signal.to_string()),
        ]
    });
    let child = Command::new(program)
        .args(arguments)
        .envs(figures)
        .envs(grounds)
        .env("THROTTLE_EVENT", event.kind.to_string())
        .env("THROTTLE_SUBJECT", &event.subject)
        .env("THROTTLE_MESSAGE", &event.message)
        .env_remove("NOTIFY_SOCKET")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .process_group(0)
        .spawn();
    let mut group = Group(child.context("cannot start it")?);
    if let Some(mut stdin) = group.0.stdin.take() {
        let line = serde_json::to_string(payload)? + "\n";
        // A command need not read its input.
        stdin.write_all(line.as_bytes()).await.ok();
    }
    let status = group.0.wait().await?;
    ensure!(status.success(), "{status}");
    Ok(())
}

/// A command that leads its own process group. Dropped while it runs, it takes its children along.
struct Group(Child);

impl Drop for Group {
    fn drop(&mut self) {
        // There is an id only until the leader is reaped, so it cannot have been reused.
        if let Some(leader) = self.0.id() {
            killpg(Pid::from_raw(leader.cast_signed()), Signal::SIGKILL).ok();
        }
    }
}

async fn post(url: &str, payload: &Payload<'_>) -> Result<()> {
    // Made on first use: the root certificates take time and memory to load.
    static CLIENT: OnceCell<reqwest::Client> = OnceCell::const_new();
    let build = || {
        reqwest::Client::builder()
            .user_agent(concat!("throttle/", env!("CARGO_PKG_VERSION")))
            // Following a redirect would turn the POST into a GET, and call that a success.
            .redirect(reqwest::redirect::Policy::none())
            .pool_max_idle_per_host(0)
            .build()
    };
    let client = CLIENT
        .get_or_try_init(|| async { anyhow::Ok(tokio::task::spawn_blocking(build).await??) })
        .await?;
    let answer = client.post(url).json(payload).send().await;
    let status = answer.map_err(reqwest::Error::without_url)?.status();
    ensure!(status.is_success(), "it answered {status}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::time::Duration;

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(30);

    fn shell(script: &str, file: &Path, timeout: Duration) -> Hook {
        let words = ["sh", "-c", script, file.to_str().unwrap()];
        Hook {
            on: vec![EVENT],
            action: HookAction::Command(words.map(str::to_owned).into()),
            timeout,
        }
    }

    const EVENT: HookEvent = HookEvent::Shedding;

    fn shedding(subject: &str) -> Event {
        Event::new(EventKind::Shedding, subject, "began").figure("latency_ms", 1.5)
    }

    async fn eventually(mut holds: impl FnMut() -> bool) {
        let poll = async {
            while !holds() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::time::timeout(PATIENCE, poll).await.unwrap();
    }

    fn text_of(file: &Path) -> String {
        std::fs::read_to_string(file).unwrap_or_default()
    }

    #[tokio::test]
    async fn a_hook_gets_its_events_in_order_and_as_text_beside_one_that_hangs() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("seen");
        let script = r#"echo "$THROTTLE_SUBJECT $THROTTLE_LATENCY_MS" >> "$0""#;
        let hooks = vec![
            shell("sleep 600", &file, PATIENCE * 2),
            shell(script, &file, PATIENCE),
        ];
        let (events, _) = broadcast::channel(16);
        let (_policy, policy) = watch::channel(Arc::new(Policy {
            hooks,
            ..Policy::default()
        }));
        spawn(&events, policy);

        events.send(shedding("first")).unwrap();
        events
            .send(Event::new(EventKind::Level, "other", ""))
            .unwrap();
        events.send(shedding("$(false)")).unwrap();
        eventually(|| text_of(&file).lines().count() >= 2).await;
        assert_eq!(text_of(&file), "first 1.5\n$(false) 1.5\n");
    }

    #[tokio::test]
    async fn a_command_that_is_given_up_takes_its_children_along() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("pid");
        let hook = shell(r#"sleep 600 & echo $! > "$0"; wait"#, &file, PATIENCE);
        let event = shedding("api");
        tokio::select! {
            ended = call(&hook, &event) => panic!("it ended by itself: {ended:?}"),
            () = eventually(|| text_of(&file).ends_with('\n')) => {}
        }
        let command_line = format!("/proc/{}/cmdline", text_of(&file).trim());
        eventually(|| text_of(command_line.as_ref()).is_empty()).await;
    }

    #[tokio::test]
    async fn a_failure_names_its_cause() {
        let unused = Path::new("sh");
        let missing = Hook {
            action: HookAction::Command(vec!["/nonexistent/hook".into()]),
            ..shell("", unused, PATIENCE)
        };
        for (hook, cause) in [
            (shell("exit 3", unused, PATIENCE), "exit status: 3"),
            (
                shell("sleep 600", unused, Duration::from_millis(20)),
                "timeout of 20ms",
            ),
            (missing, "No such file"),
        ] {
            let error = call(&hook, &shedding("api")).await.unwrap_err();
            assert!(format!("{error:#}").contains(cause), "{error:#}");
        }
    }

    #[test]
    fn a_webhooks_secrets_are_not_in_its_name() {
        let url = HookAction::Url("https://user:secret@hooks.example:8443/secret?secret".into());
        assert_eq!(name_of(&url), "hook https://hooks.example:8443");
    }
}
