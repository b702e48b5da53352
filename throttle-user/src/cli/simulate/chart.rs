//! Figures over time, as SVG.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use plotters::{coord::Shift, prelude::*};

use super::compare::{Contender, UNLIMITED};
use crate::{
    control::{TICK, simulation::Period},
    text::printable,
};

const SIZE: (u32, u32) = (1000, 900);
const POINTS: f64 = 100.0;
/// Told apart with any kind of colour vision.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 0, 0),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(213, 94, 0),
];

pub const LIMIT_TITLE: &str = "limit (no line while wide open)";

/// A title, and named lines of seconds and figures. A figure that is not finite leaves a gap.
pub type Panel = (&'static str, Vec<(&'static str, Vec<(f64, f64)>)>);

type Measure = fn(Period<'_>) -> f64;

const PANELS: [(&str, Measure); 3] = [
    (LIMIT_TITLE, |period| {
        let limit = period.limits().last().filter(|&limit| limit != UNLIMITED);
        limit.map_or(f64::NAN, f64::from)
    }),
    ("goodput, answers a second", |period| period.goodput()),
    ("median latency, ms", |period| {
        1000.0 * period.latency_s(0.5)
    }),
];

pub fn compare(contenders: &[Contender], seconds: f64) -> [Panel; 3] {
    let step_s = (seconds / POINTS).max(TICK.as_secs_f64());
    PANELS.map(|(title, measure)| {
        let lines = contenders.iter().map(|contender| {
            let points = (1..=(seconds / step_s).round() as u32)
                .map(|index| f64::from(index) * step_s)
                .map(|at_s| (at_s, measure(contender.trace.between(at_s - step_s..at_s))));
            (contender.name, points.collect())
        });
        (title, lines.collect())
    })
}

pub fn write(path: &Path, panels: &[Panel], seconds: f64) -> Result<()> {
    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        page.fill(&WHITE)?;
        for (area, panel) in page.split_evenly((panels.len(), 1)).iter().zip(panels) {
            draw(area, panel, seconds)?;
        }
        page.present()?;
    }
    fs::write(path, svg).with_context(|| format!("writing {}", printable(&path.to_string_lossy())))
}

fn draw(
    area: &DrawingArea<SVGBackend<'_>, Shift>,
    (title, lines): &Panel,
    seconds: f64,
) -> Result<()> {
    let figures = || {
        lines
            .iter()
            .flat_map(|(_, points)| points)
            .map(|point| point.1)
            .filter(|y| y.is_finite() && *y > 0.0)
    };
    let bottom = 0.8 * figures().reduce(f64::min).unwrap_or(1.0);
    let top = 1.25 * figures().reduce(f64::max).unwrap_or(1.0);

    let mut chart = ChartBuilder::on(area)
        .caption(title, ("sans-serif", 18))
        .margin(10)
        .x_label_area_size(35)
        .y_label_area_size(60)
        .build_cartesian_2d(0.0..1.15 * seconds, (bottom..top).log_scale())?;
    chart
        .configure_mesh()
        .x_desc("seconds")
        .max_light_lines(0)
        .draw()?;
    for ((name, line), colour) in lines.iter().zip(COLOURS) {
        let style = colour.stroke_width(2);
        let pieces = line
            .split(|point| !point.1.is_finite())
            .filter(|piece| !piece.is_empty());
        let paths = pieces.map(|piece| {
            PathElement::new(
                piece
                    .iter()
                    .map(|&(x, y)| (x, y.max(bottom)))
                    .collect::<Vec<_>>(),
                style,
            )
        });
        chart
            .draw_series(paths)?
            .label(*name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    let mut legend = chart.configure_series_labels();
    Ok(legend
        .position(SeriesLabelPosition::MiddleRight)
        .background_style(WHITE)
        .draw()?)
}
