//! What is on the screen, and where.

use anyhow::Result;
use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::TableState;

use super::history::{History, Reading};
use super::{charts, tables};
use crate::cli::status::{headline, remarks};
use crate::text::printable;

const MAX_POOL_ROWS: usize = 6;
const MAX_REMARKS: usize = 3;

pub struct Screen {
    history: History,
    pools: TableState,
    is_paused: bool,
    /// Why the figures are old.
    failure: Option<String>,
}

impl Screen {
    pub fn new(history: History) -> Self {
        Self {
            history,
            pools: TableState::new().with_selected(0),
            is_paused: false,
            failure: None,
        }
    }

    pub fn take(&mut self, read: impl FnOnce() -> Result<Reading>) {
        if !self.is_paused {
            let added = read().map(|reading| self.history.add(reading));
            self.failure = added.err().map(|error| format!("{error:#}"));
        }
    }

    pub fn press(&mut self, key: KeyCode) {
        match key {
            KeyCode::Up | KeyCode::Left => self.pools.select_previous(),
            KeyCode::Down | KeyCode::Right => self.pools.select_next(),
            KeyCode::Char(' ') => self.is_paused = !self.is_paused,
            _ => {}
        }
    }

    pub fn draw(&mut self, frame: &mut Frame<'_>) {
        let heading = self.heading();
        let pools = &self.history.status().admission.pools;
        let has_pools = u16::from(!pools.is_empty());
        let [top, pool_rows, middle, bottom] = Layout::vertical([
            Constraint::Length(heading.len() as u16 + 1),
            Constraint::Length(has_pools * (1 + pools.len().min(MAX_POOL_ROWS) as u16)),
            match has_pools {
                0 => Constraint::Length(0),
                _ => Constraint::Fill(1),
            },
            Constraint::Fill(1),
        ])
        .areas(frame.area());
        frame.render_widget(ratatui::text::Text::from(heading), top);
        let chosen = (self.pools.selected().unwrap_or(0)).min(pools.len().saturating_sub(1));
        self.pools.select(Some(chosen));
        let table = tables::pools(&self.history, pool_rows.width);
        frame.render_stateful_widget(table, pool_rows, &mut self.pools);
        if let Some(pool) = pools.get(chosen) {
            charts::draw(frame, middle, &self.history, pool);
        }
        self.draw_clients(frame, bottom);
    }

    fn heading(&self) -> Vec<Line<'static>> {
        let status = self.history.status();
        let keys = if self.is_paused {
            "  PAUSED: space resumes".yellow()
        } else {
            "  arrows: pool, space: pause, q: quit".dim()
        };
        let failure = self.failure.iter().map(|it| printable(it).into_owned());
        let notices = failure.chain(remarks(status)).take(MAX_REMARKS);
        let mut lines = vec![Line::from(vec![headline(status).bold(), keys])];
        lines.extend(notices.map(|notice| Line::from(notice).yellow()));
        lines
    }

    fn draw_clients(&self, frame: &mut Frame<'_>, area: Rect) {
        let history = &self.history;
        if history.status().admission.tenants.is_empty() {
            return frame.render_widget(tables::sources(history, area.width), area);
        }
        let halves = Layout::horizontal([Constraint::Fill(1); 2]).spacing(3);
        let [left, right] = halves.areas(area);
        frame.render_widget(tables::sources(history, left.width), left);
        frame.render_widget(tables::tenants(history, right.width), right);
    }
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::*;
    use crate::api::Status;
    use crate::api::admission::{Pool, Tenant};
    use crate::api::gate::Sources;

    fn reading() -> Reading {
        let mut status = Status::default();
        status.admission.pools.push(Pool {
            name: "東京\x1b[2J".into(),
            limit: Some(12.0),
            ..Pool::default()
        });
        status.admission.tenants = [Tenant::default()].into();
        let sources = Sources::default();
        Reading { status, sources }
    }

    #[test]
    fn any_terminal_is_drawn_and_names_stay_text() {
        let mut screen = Screen::new(History::new(reading()));
        screen.take(|| Ok(reading()));
        screen.press(KeyCode::Down);
        for (width, height) in [(1, 1), (12, 5), (40, 12), (80, 24), (400, 100)] {
            let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
            terminal.draw(|frame| screen.draw(frame)).unwrap();
            let shown = terminal.backend().to_string();
            assert!(!shown.contains('\x1b'));
            assert!(width < 80 || shown.contains("BASELINE"), "{shown}");
        }
    }
}
