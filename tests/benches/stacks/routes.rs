//! Routes of very different cost, and a server's capacity for their mix.
//!
//! Rates are in requests of the mean cost. A plain count would reward refusing the slow route, and
//! would vary with how many of those chance brought.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Instant;

use reqwest::blocking::{Client, Response};
use throttle::demo::{Results, Stream};
use throttle_tests::{Host, SERVER4};

use crate::servers::PORT;

struct Route {
    path: &'static str,
    /// The processor time that the server is asked to spend.
    millis: f64,
    /// How many requests of each round of the mix are for it.
    count: usize,
}

const ROUTES: [Route; 3] = [
    Route {
        path: "/item",
        millis: 4.0,
        count: 14,
    },
    Route {
        path: "/search",
        millis: 20.0,
        count: 5,
    },
    Route {
        path: "/report",
        millis: 100.0,
        count: 1,
    },
];

/// Enough that the core never waits for a client.
const CLIENTS: usize = 4;
/// For a runtime to compile what is hot.
const WARM_UP_ROUNDS: usize = 8;
const MEASURED_ROUNDS: usize = 16;

impl Route {
    fn target(&self) -> String {
        format!("{}?ms={}", self.path, self.millis)
    }
}

/// One round.
fn mix() -> Vec<&'static Route> {
    (ROUTES.iter().flat_map(|it| vec![it; it.count])).collect()
}

pub fn streams(per_second: f64, seconds: &Range<f64>) -> Vec<Stream> {
    let stream = |route: &Route| {
        let share = route.count as f64 / mix().len() as f64;
        let stream = Stream::new(share * per_second, seconds.clone());
        stream.named(route.path).request("GET", &route.target())
    };
    ROUTES.iter().map(stream).collect()
}

pub fn goodput(results: &Results) -> f64 {
    let mean_millis = mix().iter().map(|it| it.millis).sum::<f64>() / mix().len() as f64;
    let served = |route: &Route| results.stream(route.path).goodput() * route.millis;
    ROUTES.iter().map(served).sum::<f64>() / mean_millis
}

pub fn capacity(host: &Host) -> f64 {
    let client = host.enter(|| Client::builder().no_proxy().build().unwrap());
    closed_loop(&client, WARM_UP_ROUNDS);
    closed_loop(&client, MEASURED_ROUNDS)
}

/// The requests a second of clients that each ask again as soon as they are answered.
fn closed_loop(client: &Client, rounds: usize) -> f64 {
    let mut requests = mix().repeat(rounds);
    fastrand::Rng::with_seed(1).shuffle(&mut requests);
    let (next, began) = (AtomicUsize::new(0), Instant::now());
    let ask_in_turn = || {
        while let Some(route) = requests.get(next.fetch_add(1, Ordering::Relaxed)) {
            let url = format!("http://{SERVER4}:{PORT}{}", route.target());
            let response = client.get(url).send().and_then(Response::error_for_status);
            assert_eq!(response.and_then(Response::bytes).unwrap(), "ok");
        }
    };
    thread::scope(|scope| {
        for _ in 0..CLIENTS {
            scope.spawn(ask_in_turn);
        }
    });
    requests.len() as f64 / began.elapsed().as_secs_f64()
}
