//! One pool's last minute, as three charts of two lines each.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::symbols::Marker;
use ratatui::text::Line;
use ratatui::widgets::{Axis, Block, Chart, Dataset, GraphType};

use super::history::{History, Point, SPAN_SECONDS, seconds_between};
use super::tables::short;
use crate::api::admission::{Pool, Unit};

/// A line's name and colour, and its value at a point.
type Series = (&'static str, Color, fn(&Point) -> Option<f64>);

const LIMIT: Series = ("limit", Color::Yellow, |it| it.pool.limit);
const IN_FLIGHT: Series = ("in flight", Color::Cyan, |it| {
    Some(it.pool.in_flight as f64)
});
const ADMITTED: Series = ("admitted/s", Color::Cyan, |it| {
    Some(it.pool.admitted_per_second)
});
const LATENCY: Series = ("latency ms", Color::Magenta, |it| it.pool.latency_ms);
const BASELINE: Series = ("baseline", Color::Blue, |it| it.pool.baseline_ms);
const GOODPUT: Series = ("goodput/s", Color::Green, |it| {
    Some(it.pool.goodput_per_second)
});
const REFUSED: Series = ("refused/s", Color::Red, |it| Some(it.refused_per_second));

pub fn draw(frame: &mut Frame<'_>, area: Rect, history: &History, pool: &Pool) {
    let limited = match pool.unit {
        Unit::InFlight => IN_FLIGHT,
        Unit::PerSecond => ADMITTED,
    };
    let areas = Layout::horizontal([Constraint::Fill(1); 3]).areas::<3>(area);
    let pairs = [[LIMIT, limited], [LATENCY, BASELINE], [GOODPUT, REFUSED]];
    for (area, pair) in areas.into_iter().zip(pairs) {
        let lines = pair.map(|(_, _, value)| {
            let age = |point: &Point| seconds_between(history.status().time, point.time);
            let points = history.points(pool);
            (points.filter_map(|it| Some((age(it), value(it)?)))).collect::<Vec<_>>()
        });
        frame.render_widget(chart(pair, &lines), area);
    }
}

fn chart(pair: [Series; 2], lines: &[Vec<(f64, f64)>; 2]) -> Chart<'_> {
    let highest = lines.iter().flatten().map(|it| it.1).fold(0.0, f64::max);
    let top = if highest > 0.0 { highest * 1.1 } else { 1.0 };
    let datasets = pair.iter().zip(lines).map(|((_, colour, _), line)| {
        let dataset = Dataset::default().marker(Marker::Braille);
        dataset.graph_type(GraphType::Line).fg(*colour).data(line)
    });
    let [first, second] = pair.map(|(name, colour, _)| name.fg(colour));
    let title = Line::from(vec![first, ", ".into(), second]);
    let time = Axis::default().bounds([-SPAN_SECONDS, 0.0]);
    let value = Axis::default().bounds([0.0, top]);
    Chart::new(datasets.collect())
        .block(Block::bordered().title(title))
        .x_axis(time.labels([format!("-{SPAN_SECONDS}s"), "now".to_owned()]))
        .y_axis(value.labels([short(0.0), short(top)]))
}
