//! An incident's points: keeping them few, and the figures that sum them up.

use crate::api::admission::Times;
use crate::api::incident::{Point, Summary};

/// About as many as a chart can show.
pub const MAX_POINTS: usize = 240;
/// A shorter peak is a burst, which nobody adds servers for.
const PEAK_SECONDS: f64 = 5.0;

/// Appends `point`. Past [`MAX_POINTS`], neighbours merge so that all are about as long.
pub fn push(points: &mut Vec<Point>, point: Point) {
    points.push(point);
    if points.len() > MAX_POINTS {
        let span = |index: &usize| end(&points[index + 1]) - points[*index].second;
        let shortest = (0..points.len() - 1).min_by(|a, b| span(a).total_cmp(&span(b)));
        let index = shortest.unwrap_or_default();
        let later = points.remove(index + 1);
        points[index] = merged(&points[index], &later);
    }
}

/// Sets the figures of `summary` that come from the points within its `seconds`.
pub fn sum_up(points: &[Point], summary: &mut Summary) {
    let is_within = |it: &&Point| end(it) > 0.0 && it.second < summary.seconds;
    let within: Vec<Point> = points.iter().filter(is_within).copied().collect();
    summary.peak_demand_per_second = rounded(peak_demand(&within));
    summary.capacity_per_second = median(&within, |it| it.capacity_per_second);
    summary.latency_ms = median(&within, |it| it.latency_ms);
    summary.baseline_ms = median(&within, |it| it.baseline_ms);
    summary.times = Times {
        queue_ms: median(&within, |it| it.times.queue_ms),
        work_ms: median(&within, |it| it.times.work_ms),
        cpu_ms: median(&within, |it| it.times.cpu_ms),
    };
    summary.more_instances =
        (summary.demand_over_capacity()).map(|ratio| (ratio.ceil() as u32).saturating_sub(1));
}

/// To what is worth storing.
pub fn rounded(value: f64) -> f64 {
    (value * 1e3).round() / 1e3
}

fn end(point: &Point) -> f64 {
    point.second + point.seconds
}

fn peak_demand(points: &[Point]) -> f64 {
    let all_seconds: f64 = points.iter().map(|it| it.seconds).sum();
    let mean_from = |start: usize| {
        let (mut work, mut seconds) = (0.0, 0.0);
        points[start..].iter().find_map(|point| {
            work += point.offered_per_second * point.seconds;
            seconds += point.seconds;
            (seconds >= PEAK_SECONDS.min(all_seconds)).then(|| work / seconds)
        })
    };
    (0..points.len()).filter_map(mean_from).fold(0.0, f64::max)
}

fn median(points: &[Point], figure: fn(&Point) -> Option<f64>) -> Option<f64> {
    let mut values: Vec<f64> = points.iter().filter_map(figure).collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

fn merged(first: &Point, second: &Point) -> Point {
    let weight = second.seconds / (first.seconds + second.seconds);
    let between = |from: f64, to: f64| rounded(from + (to - from) * weight);
    let mean = |figure: fn(&Point) -> f64| between(figure(first), figure(second));
    let known = |figure: fn(&Point) -> Option<f64>| match (figure(first), figure(second)) {
        (Some(from), Some(to)) => Some(between(from, to)),
        (from, to) => from.or(to),
    };
    Point {
        second: first.second,
        seconds: rounded(end(second) - first.second),
        offered_per_second: mean(|it| it.offered_per_second),
        goodput_per_second: mean(|it| it.goodput_per_second),
        refused_per_second: mean(|it| it.refused_per_second),
        capacity_per_second: known(|it| it.capacity_per_second),
        limit: known(|it| it.limit),
        in_flight: mean(|it| it.in_flight),
        latency_ms: known(|it| it.latency_ms),
        baseline_ms: known(|it| it.baseline_ms),
        times: Times {
            queue_ms: known(|it| it.times.queue_ms),
            work_ms: known(|it| it.times.work_ms),
            cpu_ms: known(|it| it.times.cpu_ms),
        },
    }
}
