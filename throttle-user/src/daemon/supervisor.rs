//! What systemd is told. With no `NOTIFY_SOCKET`, all of it does nothing.

use sd_notify::NotifyState;

pub fn ready() {
    notify(NotifyState::Ready);
}

/// Feeds the watchdog.
pub fn alive() {
    notify(NotifyState::Watchdog);
}

pub fn stopping() {
    notify(NotifyState::Stopping);
}

fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        log::warn!("cannot notify the service manager: {error}");
    }
}
