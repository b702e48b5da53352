//! Goodput against the rate of a flood.

use std::path::Path;

use plotters::prelude::*;

const COLOURS: [RGBColor; 3] = [
    RGBColor(130, 130, 130),
    RGBColor(213, 94, 0),
    RGBColor(0, 114, 178),
];

pub fn draw(file: &Path, curves: &[(&str, Vec<(f64, f64)>)]) {
    let points = curves.iter().flat_map(|(_, curve)| curve);
    let (right, top) = points.fold((0.0, 0.0), |most, (x, y)| (x.max(most.0), y.max(most.1)));
    let canvas = SVGBackend::new(file, (720, 380)).into_drawing_area();
    canvas.fill(&WHITE).unwrap();
    let mut chart = ChartBuilder::on(&canvas)
        .margin(16)
        .x_label_area_size(44)
        .y_label_area_size(72)
        .build_cartesian_2d(0.0..right, 0.0..top * 1.08)
        .unwrap();
    let whole = |value: &f64| format!("{value:.0}");
    (chart.configure_mesh().max_light_lines(0))
        .label_style(("sans-serif", 16))
        .x_desc("flood, in millions of packets a second")
        .y_desc("requests answered a second")
        .x_label_formatter(&|value| format!("{value:.1}"))
        .y_label_formatter(&whole)
        .draw()
        .unwrap();
    for ((name, curve), colour) in curves.iter().zip(COLOURS) {
        let style = colour.stroke_width(3);
        (chart
            .draw_series(LineSeries::new(curve.iter().copied(), style))
            .unwrap())
        .label(*name)
        .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    (chart
        .configure_series_labels()
        .position(SeriesLabelPosition::LowerLeft))
    .label_font(("sans-serif", 16))
    .background_style(WHITE)
    .draw()
    .unwrap();
    canvas.present().unwrap();
}
