//! SIGTERM and Ctrl-C detach; SIGHUP reloads.

use std::io;

use tokio::signal::unix::{SignalKind, signal};

use super::engine::{Ending, Engine};
use super::mailbox::Mailbox;
use super::policy_manager::PolicyManager;

pub fn spawn(engine: &Mailbox<Engine>, manager: Mailbox<PolicyManager>) -> io::Result<()> {
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let engine = engine.clone();
        on(kind, move || {
            engine.tell(|engine| engine.end(Ending::Detach));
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
