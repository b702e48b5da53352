//! Levels, pools and the signals of overload.

use std::fs;

use throttle::api::EventKind;
use throttle::demo::{Outcome, Server, ServerSpec, ServiceTime};
use throttle_tests::{client4, wait_until};

use crate::site::{API, Site, settle, stream};

#[test]
fn a_level_switches_a_route_off_while_demand_lasts_and_restores_it() {
    let site = Site::new(&format!(
        "{API}limit = 16\nroute = [{{ path = '/extras', off_at = 'lean' }}]
         [[level]]\nname = 'lean'\nenter = '120%'\nleave = '80%'\nhold = '300ms'"
    ));
    let level = || fs::read_to_string(site.bed.server.run_dir().join("level")).unwrap();
    let checkout = site.offer([stream("checkout", 0.3, 1, 20)]);
    let extras = site.offer([stream("extras", 3.0, 2, 100).request("GET", "/extras")]);
    wait_until("the level to be entered", || level() == "1 lean\n");

    // The server is now idle, and the level holds only because it counts what it turns away.
    settle(&checkout, |it| it.share(Outcome::OK) > 0.99);
    assert_eq!(site.get(client4(3, 1), "/extras", "").status, 503);
    let levels = site.events(EventKind::Level);
    assert_eq!(levels.len(), 1, "{levels:?}");
    assert!(levels[0].figures["demand_over_capacity"] >= 1.2);

    drop(extras);
    wait_until("the level to be left", || level() == "0 normal\n");
    assert_eq!(site.get(client4(3, 1), "/extras", "").status, 200);
}

#[test]
fn in_one_pool_a_batch_port_yields_to_an_interactive_one() {
    let site = Site::new(&format!(
        "[[pool]]\nname = 'machine'\nlimit = 12\n{API}pool = 'machine'
         [[service]]\nname = 'batch'\nport = 8081\npool = 'machine'\npriority = 'low'"
    ));
    let spec = ServerSpec::new(8081, 100, ServiceTime::millis(40));
    let batch_server = Server::start(&site.bed.server, spec).unwrap();
    let batch = site.offer_to(8081, [stream("batch", 2.0, 2, 50)]);
    let interactive = site.offer([stream("interactive", 0.3, 1, 50)]);
    settle(&interactive, |it| it.share(Outcome::OK) > 0.95);
    let batch = batch.so_far();
    assert!(
        batch.share(Outcome::BUSY) > 0.3 && batch.goodput() > 30.0,
        "{batch}"
    );
    assert!(batch_server.peak_concurrency() <= 12);
}

#[test]
fn the_soft_limit_is_heard_before_anything_is_refused_and_recovery_afterwards() {
    let site = Site::with_server(
        &format!("{API}limit = 40\nsoft_limit = '25%'"),
        ServerSpec::new(8080, 100, ServiceTime::millis(200)),
    );
    let steady = site.offer([stream("steady", 0.4, 1, 20)]);
    let soft_limit = site.event(EventKind::SoftLimit, 0);
    assert!(
        (0.25..1.0).contains(&soft_limit.figures["demand_over_capacity"]),
        "{soft_limit}"
    );

    let surge = site.offer([stream("surge", 2.0, 1, 20)]);
    let shedding = site.event(EventKind::Shedding, 0);
    assert!(shedding.figures["limit"] >= 40.0, "{shedding}");
    wait_until("the gauge to show the surge", || {
        (2.0..3.0).contains(&site.report().pools[0].demand_over_capacity)
    });

    drop((steady, surge));
    assert_eq!(site.event(EventKind::Recovered, 0).subject, "api");
}
