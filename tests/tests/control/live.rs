//! A model server under overload, behind the real programs and daemon.

use std::time::Duration;

use throttle::{
    control::Algorithm,
    demo::{Load, Outcome, Server, ServerSpec, ServiceTime, Stream},
};
use throttle_tests::{SERVER4, Testbed, exclusive, wait_until};

const PORT: u16 = 8080;

fn service(name: &str, port: u16, algorithm: Algorithm) -> String {
    format!(
        "[[service]]\nname = \"{name}\"\nport = {port}\nprotocol = \"http\"\nalgorithm = \"{algorithm}\"\n"
    )
}

/// Slow enough, at 100 a second, that a busy machine does not change its capacity.
fn server(bed: &Testbed, port: u16) -> Server {
    Server::start(
        &bed.server,
        ServerSpec::new(port, 8, ServiceTime::millis(80)),
    )
    .unwrap()
}

#[test]
fn auto_protects_during_a_surge_and_only_then() {
    let _turn = exclusive();
    let bed = Testbed::new();
    let _daemon = bed.start(&service("api", PORT, Algorithm::Auto));
    let _server = server(&bed, PORT);
    let streams = [
        Stream::new(50.0, 0.0..3.0),
        Stream::new(300.0, 3.0..13.0),
        Stream::new(30.0, 13.0..17.0),
    ];
    let load = Load::new((SERVER4, PORT), streams).timeout(Duration::from_secs(5));
    let results = load.run(&bed.client).unwrap();

    assert_eq!(results.during(0.0..3.0).count(Outcome::BUSY), 0);
    let surge = results.during(7.0..13.0);
    assert!(surge.goodput() > 65.0, "{surge}");
    assert!(
        surge.latency(Outcome::OK, 0.5) < Some(Duration::from_millis(240)),
        "{surge}"
    );
    assert!(surge.share(Outcome::BUSY) > 0.5, "{surge}");
    assert_eq!(results.during(15.5..17.0).count(Outcome::BUSY), 0);
}

#[test]
fn each_reference_algorithm_moves_the_limit_of_a_live_service() {
    let _turn = exclusive();
    let bed = Testbed::new();
    let algorithms: Vec<_> = (PORT..).zip(&Algorithm::ALL[1..]).collect();
    let services = algorithms
        .iter()
        .map(|&(port, &it)| service(it.name(), port, it));
    let _daemon = bed.start(&services.collect::<String>());
    let limit = |algorithm: Algorithm| {
        let status = bed.server.status();
        let pools = status["admission"]["pools"].as_array().unwrap();
        pools
            .iter()
            .find(|pool| pool["algorithm"] == algorithm.name())?["limit"]
            .as_f64()
    };

    for (&(port, &algorithm), initial) in algorithms.iter().zip([50.0, 20.0, 20.0, 20.0]) {
        wait_until("the initial limit", || limit(algorithm) == Some(initial));
        let server = server(&bed, port);
        let load = Load::new((SERVER4, port), [Stream::new(600.0, 0.0..60.0)])
            .start(&bed.client)
            .unwrap();
        wait_until("the limit to move", || limit(algorithm) != Some(initial));
        wait_until("a refusal", || load.so_far().count(Outcome::BUSY) > 0);
        assert!(server.requests_read() > 0);
    }
}
