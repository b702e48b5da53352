//! `throttle top`.

mod charts;
mod history;
mod screen;
mod tables;

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, KeyCode, KeyEvent, KeyModifiers};

use self::history::{History, Reading};
use self::screen::Screen;
use super::Global;
use crate::api::Client;
use crate::api::gate::SourcesQuery;

const REFRESH: Duration = Duration::from_secs(1);
/// The daemon ranks sources by their totals, so those that send the most now may be far down.
const SOURCES_READ: SourcesQuery = SourcesQuery { limit: 1000 };

pub fn run(global: &Global) -> Result<()> {
    ensure!(
        io::stdout().is_terminal(),
        "top needs a terminal; for a script, use `throttle status --json`"
    );
    let client = global.client()?.with_patience(REFRESH);
    let screen = Screen::new(History::new(read(&client)?));
    let mut terminal = ratatui::try_init()?;
    let ended = show(&mut terminal, screen, &client);
    ratatui::restore();
    ended
}

fn show(terminal: &mut DefaultTerminal, mut screen: Screen, client: &Client) -> Result<()> {
    let mut next_reading = Instant::now() + REFRESH;
    loop {
        terminal.draw(|frame| screen.draw(frame))?;
        if !event::poll(next_reading.saturating_duration_since(Instant::now()))? {
            next_reading = Instant::now() + REFRESH;
            screen.take(|| read(client));
        } else if let Some(key) = event::read()?.as_key_press_event() {
            if is_quit(key) {
                return Ok(());
            }
            screen.press(key.code);
        }
    }
}

fn read(client: &Client) -> Result<Reading> {
    Ok(Reading {
        status: client.status()?,
        senders: client.get_with("/v1/sources", &SOURCES_READ)?,
    })
}

/// In raw mode Ctrl-C is a key, and no signal.
fn is_quit(key: KeyEvent) -> bool {
    let is_interrupt = key.code.is_char('c') && key.modifiers.contains(KeyModifiers::CONTROL);
    is_interrupt || matches!(key.code, KeyCode::Char('q') | KeyCode::Esc)
}
