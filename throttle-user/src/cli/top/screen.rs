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
use crate::api::admission::Pool;
use crate::api::protection::State;
use crate::cli::status::{capacity, gap, headline, protection, remarks, response_times};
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
        let [top, pool_rows, details, middle, bottom] = Layout::vertical([
            Constraint::Length(heading.len() as u16 + 1),
            Constraint::Length(has_pools * (1 + pools.len().min(MAX_POOL_ROWS) as u16)),
            Constraint::Length(has_pools),
            match has_pools {
                0 => Constraint::Length(0),
                _ => Constraint::Fill(2),
            },
            Constraint::Fill(3),
        ])
        .areas(frame.area());
        frame.render_widget(ratatui::text::Text::from(heading), top);
        let chosen = (self.pools.selected().unwrap_or(0)).min(pools.len().saturating_sub(1));
        self.pools.select(Some(chosen));
        let table = tables::pools(&self.history, pool_rows.width);
        frame.render_stateful_widget(table, pool_rows, &mut self.pools);
        if let Some(pool) = pools.get(chosen) {
            frame.render_widget(self.details(pool), details);
            charts::draw(frame, middle, &self.history, pool);
        }
        self.draw_tables(frame, bottom, pools.get(chosen));
    }

    fn heading(&self) -> Vec<Line<'static>> {
        let status = self.history.status();
        let keys = if self.is_paused {
            "  PAUSED: space resumes".yellow()
        } else {
            "  arrows: pool, space: pause, q: quit".dim()
        };
        let failure = self.failure.iter().map(|it| printable(it).into_owned());
        let services = status.admission.services.iter();
        let gaps = (services.filter(|it| protection(it) == Some(State::Unprotected)))
            .filter_map(|it| Some(format!("{}: {}", printable(&it.name), gap(it)?)));
        let notices = failure.chain(gaps).chain(remarks(status)).take(MAX_REMARKS);
        let mut lines = vec![Line::from(vec![headline(status).bold(), keys])];
        lines.extend(notices.map(|notice| Line::from(notice).yellow()));
        lines
    }

    /// What the chosen pool's row has no room for.
    fn details(&self, pool: &Pool) -> Line<'static> {
        let services = self.history.status().admission.services.iter();
        let remarked = services
            .filter(|it| it.pool == pool.name && protection(it) != Some(State::Unprotected));
        let known = [capacity(pool), response_times(pool)].into_iter().flatten();
        let parts: Vec<_> = remarked.filter_map(gap).chain(known).collect();
        Line::from(parts.join("; ")).dim()
    }

    /// Classes beside tenants, above clients beside sources. What is absent leaves its room to the rest.
    fn draw_tables(&self, frame: &mut Frame<'_>, area: Rect, pool: Option<&Pool>) {
        let history = &self.history;
        let with_classes = pool.filter(|it| !it.classes.is_empty());
        let has_tenants = !history.status().admission.tenants.is_empty();
        let [upper, lower] = split(
            Layout::vertical,
            area,
            [with_classes.is_some() || has_tenants, true],
            1,
        );
        let [classes, tenants] = split(
            Layout::horizontal,
            upper,
            [with_classes.is_some(), has_tenants],
            3,
        );
        let [clients, sources] = split(Layout::horizontal, lower, [pool.is_some(), true], 3);
        if let Some(pool) = with_classes {
            frame.render_widget(tables::classes(pool, classes.width), classes);
        }
        frame.render_widget(tables::tenants(history, tenants.width), tenants);
        frame.render_widget(tables::clients(history, clients.width), clients);
        frame.render_widget(tables::sources(history, sources.width), sources);
    }
}

/// Halves, if both are wanted. One that is not gets no room.
fn split(
    layout: fn([Constraint; 2]) -> Layout,
    area: Rect,
    wanted: [bool; 2],
    gap: u16,
) -> [Rect; 2] {
    if wanted == [true; 2] {
        layout([Constraint::Fill(1); 2]).spacing(gap).areas(area)
    } else {
        wanted.map(|is_wanted| if is_wanted { area } else { Rect::ZERO })
    }
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::*;
    use crate::api::admission::{Class, Tenant};
    use crate::api::{Senders, Status};

    fn reading() -> Reading {
        let mut status = Status::default();
        status.admission.pools.push(Pool {
            name: "東京\x1b[2J".into(),
            limit: Some(12.0),
            classes: [Class {
                name: "GET /\x1b[2J".into(),
                ..Class::default()
            }]
            .into(),
            ..Pool::default()
        });
        status.admission.tenants = [Tenant::default()].into();
        let senders = Senders::default();
        Reading { status, senders }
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
            assert!(width < 400 || shown.contains(r"GET /\u{1b}[2J"), "{shown}");
        }
    }
}
