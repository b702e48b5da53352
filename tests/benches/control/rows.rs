//! The workloads.

use std::{ops::Range, time::Duration};

use throttle::demo::{ServerSpec, ServiceTime, Stream};

pub const PORT: u16 = 8080;
/// Slow enough that two cores carry all seven contenders at once.
pub const SERVICE_TIME: Duration = Duration::from_millis(40);
const STEADY: ServiceTime = ServiceTime::Constant(SERVICE_TIME);
const UNEVEN: ServiceTime = ServiceTime::LogNormal {
    mean: SERVICE_TIME,
    sigma: 1.0,
};
/// Of eight workers.
const CAPACITY: f64 = 200.0;

pub struct Row {
    pub name: &'static str,
    /// With more than one, a client retries once on another.
    pub servers: Vec<ServerSpec>,
    pub streams: Vec<Stream>,
    pub measured: Range<f64>,
    /// The overload whose beginning and end are timed.
    pub surge: Option<Range<f64>>,
}

/// `loads` are multiples of [`CAPACITY`], each with the second at which it ends.
fn row(name: &'static str, server: ServerSpec, loads: &[(f64, f64)], measured: Range<f64>) -> Row {
    let mut start = 0.0;
    let streams = loads
        .iter()
        .map(|&(load, end)| Stream::new(load * CAPACITY, std::mem::replace(&mut start, end)..end));
    Row {
        name,
        servers: vec![server],
        streams: streams.collect(),
        measured,
        surge: None,
    }
}

pub fn all() -> Vec<Row> {
    let server = |workers, service_time| ServerSpec::new(PORT, workers, service_time);
    let usual = || server(8, STEADY);
    let quick = ServiceTime::Constant(SERVICE_TIME / 5);
    vec![
        Row {
            surge: Some(3.0..15.0),
            ..row(
                "surge",
                usual(),
                &[(0.5, 3.0), (3.0, 15.0), (0.6, 18.0)],
                5.0..15.0,
            )
        },
        row("mild", usual(), &[(0.5, 3.0), (1.3, 35.0)], 15.0..35.0),
        row(
            "uneven",
            server(8, UNEVEN),
            &[(0.5, 5.0), (3.0, 25.0)],
            8.0..25.0,
        ),
        row("healthy", server(8, UNEVEN), &[(0.6, 15.0)], 0.0..15.0),
        row("cold-start", usual(), &[(3.0, 15.0)], 6.0..15.0),
        row(
            "two-workers",
            server(2, STEADY),
            &[(0.1, 4.0), (0.75, 18.0)],
            8.0..18.0,
        ),
        row(
            "capacity-falls",
            server(32, STEADY).then(3.0, 8, STEADY),
            &[(2.25, 15.0)],
            6.0..15.0,
        ),
        row(
            "capacity-grows",
            usual().then(6.0, 64, STEADY),
            &[(0.5, 2.0), (3.0, 14.0)],
            9.0..14.0,
        ),
        row(
            "slower-work",
            server(200, quick).then(3.0, 200, STEADY),
            &[(3.0, 12.0)],
            4.0..12.0,
        ),
        Row {
            servers: vec![usual().then(3.0, 1, STEADY), usual(), usual()],
            ..row("one-of-three-degraded", usual(), &[(1.2, 16.0)], 6.0..16.0)
        },
    ]
}
