//! What is on the screen, and where.

use anyhow::Result;
use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, TableState, Wrap};

use super::history::{History, Reading};
use super::{charts, tables};
use crate::api::admission::Pool;
use crate::api::protection::State;
use crate::cli::status::{capacity, gap, headline, protection, queueing, remarks, response_times};
use crate::text::printable;

const MAX_POOL_ROWS: usize = 6;
const MAX_REMARKS: usize = 3;
/// In fewer columns the longest reasons take two lines.
const REASON_WIDTH: u16 = 110;
/// In fewer, classes have no room for tenants beside them.
const WIDE: u16 = 163;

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
        let reason_rows = 1 + u16::from(frame.area().width < REASON_WIDTH);
        let chosen = (self.pools.selected().unwrap_or(0)).min(pools.len().saturating_sub(1));
        let visitors = pools.get(chosen).and_then(|it| self.visitors(it));
        let [top, pool_rows, reason, details, middle, bottom] = Layout::vertical([
            Constraint::Length(heading.len() as u16 + 1),
            Constraint::Length(has_pools * (1 + pools.len().min(MAX_POOL_ROWS) as u16)),
            Constraint::Length(has_pools * reason_rows),
            Constraint::Length(has_pools * 2 + u16::from(visitors.is_some())),
            match has_pools {
                0 => Constraint::Length(0),
                _ => Constraint::Fill(2),
            },
            Constraint::Fill(3),
        ])
        .areas(frame.area());
        frame.render_widget(ratatui::text::Text::from(heading), top);
        self.pools.select(Some(chosen));
        let table = tables::pools(&self.history, pool_rows.width);
        frame.render_stateful_widget(table, pool_rows, &mut self.pools);
        if let Some(pool) = pools.get(chosen) {
            let sentence = Paragraph::new(printable(&pool.reason.message));
            frame.render_widget(sentence.wrap(Wrap { trim: true }), reason);
            let mut lines = vec![Line::from(queueing(pool)).dim(), self.details(pool)];
            lines.extend(visitors);
            frame.render_widget(Paragraph::new(lines), details);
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

    /// Only if any was refused.
    fn visitors(&self, pool: &Pool) -> Option<Line<'static>> {
        let visits = self.history.visits(pool);
        let (whole, cut, away) = (visits.served_wholly(), visits.cut_short, visits.turned_away);
        let text =
            format!("recent visitors: {whole} served wholly, {cut} cut short, {away} turned away");
        (cut + away > 0).then(|| Line::from(text).dim())
    }

    /// Classes and tenants, above clients beside sources. What is absent leaves its room to the rest.
    fn draw_tables(&self, frame: &mut Frame<'_>, area: Rect, pool: Option<&Pool>) {
        let history = &self.history;
        let with_classes = pool.filter(|it| !it.classes.is_empty());
        let has_tenants = !history.status().admission.tenants.is_empty();
        let wanted = [with_classes.is_some(), has_tenants];
        let [classes, tenants, lower] = if wanted == [true; 2] && area.width < WIDE {
            Layout::vertical([Constraint::Fill(1); 3]).areas(area)
        } else {
            let [upper, lower] = split(Layout::vertical, area, [wanted.contains(&true), true], 1);
            let [classes, tenants] = split(Layout::horizontal, upper, wanted, 3);
            [classes, tenants, lower]
        };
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
    use crate::api::admission::{Class, Confidence, Signal, Tenant};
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
    fn eighty_columns_hold_the_reason_the_times_and_the_capacity() {
        let mut reading = reading();
        let pool = &mut reading.status.admission.pools[0];
        pool.reason.message = "draining the first backlog of 1200: the wait had reached 900 ms, and clients accept 1.0 s".into();
        pool.times = [1120.0, 470.0, 12.5].map(Some).into();
        (pool.signal, pool.confidence) = (Signal::Socket, Confidence::AtMost);
        (pool.capacity_per_second, pool.utilisation) = (Some(800.0), Some(0.25));
        pool.classes = [Class {
            name: "POST /api/v2/order-items/*/lines/*".into(),
            times: [1120.0, 47.0, 1.25].map(Some).into(),
            ..Class::default()
        }]
        .into();
        let mut screen = Screen::new(History::new(reading));
        let mut terminal = Terminal::new(TestBackend::new(80, 24)).unwrap();
        terminal.draw(|frame| screen.draw(frame)).unwrap();
        let shown = terminal.backend().to_string();
        for phrase in [
            "draining the first backlog",
            "accept 1.0 s",
            "queue 1120.0ms, work 470.0ms, CPU 12.5ms; load is measured in the socket",
            "capacity at most 800.0/s, at most 25% in use",
            "1120ms  47.0ms  1.25ms",
            "TREATMENT",
            "TENANT",
            "CLIENT",
        ] {
            assert!(shown.contains(phrase), "{phrase} is not in:\n{shown}");
        }
    }

    #[test]
    fn visitors_are_counted_from_when_the_charts_begin() {
        let mut screen = Screen::new(History::new(reading()));
        for (admitted, cut_short, turned_away) in [(100, 10, 100), (142, 12, 180)] {
            let mut reading = reading();
            let visits = &mut reading.status.admission.pools[0].visits;
            (visits.admitted, visits.cut_short, visits.turned_away) =
                (admitted, cut_short, turned_away);
            screen.take(|| Ok(reading));
        }
        let mut terminal = Terminal::new(TestBackend::new(80, 24)).unwrap();
        terminal.draw(|frame| screen.draw(frame)).unwrap();
        let shown = terminal.backend().to_string();
        assert!(
            shown.contains("40 served wholly, 2 cut short, 80 turned away"),
            "{shown}"
        );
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
