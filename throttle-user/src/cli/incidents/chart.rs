//! An incident's points as an SVG chart, whose colours come from the page's style sheet.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use super::words;
use crate::api::incident::{Incident, Point};

/// Room for the axes' labels.
const LEFT: f64 = 52.0;
const RIGHT: f64 = 28.0;
const TOP: f64 = 8.0;
const BOTTOM: f64 = 24.0;
/// The least room for a label of time.
const TIME_LABEL_WIDTH: f64 = 85.0;
const TIME_STEPS: [i64; 15] = [
    1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 10_800, 21_600, 86_400,
];

pub struct Series {
    pub name: &'static str,
    /// Classes of the style sheet.
    pub style: &'static str,
    pub value: fn(&Point) -> Option<f64>,
}

pub struct Chart<'a> {
    pub incident: &'a Incident,
    pub title: &'static str,
    /// Later ones are drawn over earlier ones.
    pub series: &'a [Series],
    pub width: f64,
    pub height: f64,
}

/// From values to the picture's coordinates.
struct Scale {
    seconds: (f64, f64),
    /// Between lines of the grid, and how many of those there are above zero.
    step: f64,
    steps: u32,
    right: f64,
    bottom: f64,
}

impl Display for Chart<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let (title, width, height) = (self.title, self.width, self.height);
        write!(out, "<figure><figcaption><h2>{title}</h2><ul>")?;
        for Series { name, style, .. } in self.drawn() {
            write!(out, r#"<li class="{style}">{name}</li>"#)?;
        }
        write!(
            out,
            r#"</ul></figcaption><svg viewBox="0 0 {width} {height}" role="img" aria-label="{title}">"#
        )?;
        let scale = self.scale();
        let (from, to) = (scale.x(0.0), scale.x(self.incident.summary.seconds));
        write!(
            out,
            r#"<rect class="overload" x="{from:.1}" y="{TOP}" width="{:.1}" height="{:.1}"/>"#,
            to - from,
            scale.bottom - TOP
        )?;
        scale.grid(out)?;
        self.time_axis(out, &scale)?;
        for series in self.drawn() {
            self.line(out, &scale, series)?;
        }
        writeln!(out, "</svg></figure>")
    }
}

impl Chart<'_> {
    fn drawn(&self) -> impl Iterator<Item = &Series> {
        (self.series.iter())
            .filter(|it| self.incident.points.iter().any(|p| (it.value)(p).is_some()))
    }

    fn scale(&self) -> Scale {
        let points = &self.incident.points;
        let values = (self.series.iter()).flat_map(|it| points.iter().filter_map(it.value));
        let highest = Some(values.fold(0.0, f64::max)).filter(|it| *it > 0.0);
        let highest = highest.unwrap_or(1.0);
        let power = 10_f64.powf((highest / 5.0).log10().floor());
        let mut round_steps = [1.0, 2.0, 5.0].into_iter().map(|it| it * power);
        let step = (round_steps.find(|it| highest / it <= 5.0)).unwrap_or(10.0 * power);
        let first = points.first().map_or(0.0, |it| it.second);
        let last = points.last().map_or(0.0, |it| it.second + it.seconds);
        Scale {
            seconds: (first, last.max(first + 1.0)),
            step,
            steps: (highest / step).ceil() as u32,
            right: self.width - RIGHT,
            bottom: self.height - BOTTOM,
        }
    }

    fn time_axis(&self, out: &mut Formatter<'_>, scale: &Scale) -> fmt::Result {
        let (first, last) = scale.seconds;
        let shortest = ((last - first) * TIME_LABEL_WIDTH / (scale.right - LEFT)).ceil() as i64;
        let step = (TIME_STEPS.into_iter().find(|it| *it >= shortest)).unwrap_or(shortest);
        let format = match step {
            ..60 => "%T",
            60..21_600 => "%R",
            _ => "%b %d %R",
        };
        let started = self.incident.summary.started.as_millisecond() as f64 / 1e3;
        let ticks =
            ((started + first) / step as f64).ceil() as i64..=(started + last) as i64 / step;
        for unix in ticks.map(|tick| tick * step) {
            let since_epoch = Duration::from_secs(unix.max(0) as u64);
            let Ok(time) = jiff::Timestamp::UNIX_EPOCH.checked_add(since_epoch) else {
                break;
            };
            let (x, y) = (scale.x(unix as f64 - started), scale.bottom);
            write!(
                out,
                r#"<path class="grid" d="M{x:.1} {y}v4"/><text x="{x:.1}" y="{}" text-anchor="middle">{}</text>"#,
                y + 17.0,
                time.strftime(format)
            )?;
        }
        Ok(())
    }

    /// It breaks where the series has no value, as an open limit has none.
    fn line(&self, out: &mut Formatter<'_>, scale: &Scale, series: &Series) -> fmt::Result {
        let runs = (self.incident.points).split(|point| (series.value)(point).is_none());
        for run in runs {
            let (Some(first), Some(last)) = (run.first(), run.last()) else {
                continue;
            };
            let at = |second: f64, point: &Point| {
                let y = scale.y((series.value)(point).unwrap_or_default());
                format!("{:.1},{y:.1}", scale.x(second))
            };
            let (from, to) = (first.second, last.second + last.seconds);
            let mut corners = vec![at(from, first)];
            corners.extend(run.iter().map(|it| at(it.second + it.seconds / 2.0, it)));
            corners.push(at(to, last));
            let (style, corners, zero) = (series.style, corners.join(" "), scale.bottom);
            let (from, to) = (scale.x(from), scale.x(to));
            write!(
                out,
                r#"<g class="{style}"><polygon points="{from:.1},{zero} {corners} {to:.1},{zero}"/><polyline points="{corners}"/></g>"#
            )?;
        }
        Ok(())
    }
}

impl Scale {
    fn x(&self, second: f64) -> f64 {
        let (first, last) = self.seconds;
        LEFT + (self.right - LEFT) * (second - first) / (last - first)
    }

    fn y(&self, value: f64) -> f64 {
        self.bottom - (self.bottom - TOP) * value / (self.step * f64::from(self.steps))
    }

    fn grid(&self, out: &mut Formatter<'_>) -> fmt::Result {
        (0..=self.steps).try_for_each(|line| {
            let value = self.step * f64::from(line);
            let y = self.y(value);
            write!(
                out,
                r#"<path class="grid" d="M{LEFT} {y:.1}H{}"/><text x="{}" y="{:.1}" text-anchor="end">{}</text>"#,
                self.right,
                LEFT - 8.0,
                y + 4.0,
                words::number(value)
            )
        })
    }
}
