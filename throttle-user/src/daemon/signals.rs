//! Ctrl-C detaches, and so does SIGTERM without `--keep-attached`. SIGHUP reloads.

use std::io;

use tokio::signal::unix::{SignalKind, signal};

use super::engine::{Ending, Engine};
use super::mailbox::Mailbox;
use super::policy_manager::PolicyManager;

pub fn spawn(
    engine: &Mailbox<Engine>,
    manager: Mailbox<PolicyManager>,
    keep_attached: bool,
) -> io::Result<()> {
    let termination = if keep_attached {
        Ending::Leave
    } else {
        Ending::Detach
    };
    for (kind, ending) in [
        (SignalKind::terminate(), termination),
        (SignalKind::interrupt(), Ending::Detach),
    ] {
        let engine = engine.clone();
        on(kind, move || {
            engine.tell(move |engine| engine.end(ending));
        })?;
    }
    // The outcome is logged as an event.
    on(SignalKind::hangup(), move || {
        manager.tell(|manager| drop(manager.reload()));
    })
}

fn on(kind: SignalKind, action: impl Fn() + Send + 'static) -> io::Result<()> {
    let mut signals = signal(kind)?;
    tokio::spawn(async move {
        while signals.recv().await.is_some() {
            action();
        }
    });
    Ok(())
}
