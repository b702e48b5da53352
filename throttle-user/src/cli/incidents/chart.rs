//! An incident's points as a chart.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use maud::{Markup, PreEscaped, html};
use plotters::prelude::*;

use super::words;
use crate::api::incident::{Incident, Point};

/// The style sheet knows each by its value, and has another for a dark page.
#[derive(Clone, Copy)]
pub struct Ink {
    class: &'static str,
    colour: RGBColor,
}

#[rustfmt::skip]
impl Ink {
    pub const DEMAND: Self = Self { class: "demand", colour: RGBColor(0x25, 0x63, 0xc9) };
    pub const ANSWERED: Self = Self { class: "answered", colour: RGBColor(0x0f, 0x8a, 0x6a) };
    pub const REFUSED: Self = Self { class: "refused", colour: RGBColor(0xd9, 0x48, 0x0f) };
    pub const LATENCY: Self = Self { class: "latency", colour: RGBColor(0x7a, 0x45, 0xc4) };
    pub const LIMIT: Self = Self { class: "limit", colour: RGBColor(0xb7, 0x79, 0x1f) };
    pub const REFERENCE: Self = Self { class: "reference", colour: RGBColor(0x1b, 0x21, 0x29) };
}

const RULE: RGBColor = RGBColor(0xe1, 0xe5, 0xea);
/// The room for a label of time, in pixels.
const TIME_LABEL_WIDTH: u32 = 85;
const DAY_S: f64 = 86_400.0;

pub struct Series {
    pub name: &'static str,
    pub ink: Ink,
    pub value: fn(&Point) -> Option<f64>,
}

/// Later series are drawn over earlier ones, and one with no value is left out.
pub fn figure(
    incident: &Incident,
    title: &str,
    series: &[Series],
    size: (u32, u32),
) -> Result<Markup> {
    let has_value = |it: &&Series| {
        incident
            .points
            .iter()
            .any(|point| (it.value)(point).is_some())
    };
    let series: Vec<_> = series.iter().filter(has_value).collect();
    // It holds only numbers and times.
    let svg = PreEscaped(draw(incident, &series, size)?);
    Ok(html! {
        figure role="img" aria-label=(title) {
            figcaption { h2 { (title) } ul { @for it in &series { li class=(it.ink.class) { (it.name) } } } }
            (svg)
        }
    })
}

fn draw(incident: &Incident, series: &[&Series], size: (u32, u32)) -> Result<String> {
    let (points, summary) = (&incident.points, &incident.summary);
    // In seconds since midnight, so that the marks fall on whole times.
    let started_s = summary.started.as_millisecond() as f64 / 1e3;
    let (midnight_s, start) = (started_s - started_s % DAY_S, started_s % DAY_S);
    let first = start + points.first().map_or(0.0, |it| it.second);
    let last = (start + points.last().map_or(0.0, |it| it.second + it.seconds)).max(first + 1.0);
    let format = if last - first < DAY_S {
        "%T"
    } else {
        "%b %d %R"
    };
    let time = |x: &f64| {
        let time =
            Timestamp::from_duration(SignedDuration::from_secs((midnight_s + x).round() as i64));
        time.unwrap_or_default().strftime(format).to_string()
    };
    let values = series
        .iter()
        .flat_map(|it| points.iter().filter_map(it.value));
    let top = Some(values.fold(0.0, f64::max))
        .filter(|it| *it > 0.0)
        .unwrap_or(1.0);

    let mut svg = String::new();
    {
        let canvas = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        let mut chart = (ChartBuilder::on(&canvas).margin_top(8).margin_right(28))
            .x_label_area_size(24)
            .y_label_area_size(52)
            .build_cartesian_2d(first..last, 0.0..top * 1.05)?;
        let overload = [
            (start.max(first), 0.0),
            ((start + summary.seconds).min(last), top * 1.05),
        ];
        chart.draw_series([Rectangle::new(overload, RULE.mix(0.35).filled())])?;
        (chart.configure_mesh().disable_x_mesh().max_light_lines(0))
            .axis_style(RULE)
            .bold_line_style(RULE)
            .x_labels((size.0 / TIME_LABEL_WIDTH).min((last - first) as u32 + 1) as usize)
            .x_label_formatter(&time)
            .y_labels(6)
            .y_label_formatter(&|value| words::number(*value))
            .draw()?;
        for Series { ink, value, .. } in series {
            // A line breaks where it has no value, as an open limit has none.
            for run in points.split(|it| value(it).is_none()) {
                let corners = run
                    .iter()
                    .filter_map(|it| Some((start + it.second + it.seconds / 2.0, value(it)?)));
                chart.draw_series(LineSeries::new(corners, ink.colour.stroke_width(2)))?;
            }
        }
        canvas.present()?;
    }
    Ok(svg)
}
