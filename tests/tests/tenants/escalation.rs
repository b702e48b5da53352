//! From refusing aloud to dropping SYNs at the NIC.

use throttle::api::EventKind;
use throttle::demo::{Outcome, ServiceTime};
use throttle_tests::wait_until;

use crate::site::{API, Site, settle, stream};

#[test]
fn a_source_that_ignores_refusals_loses_syns_until_the_overload_ends() {
    let site = Site::new(&format!("{API}limit = 16"));
    let load = site.offer([stream("quiet", 0.3, 1, 4), stream("noisy", 3.0, 2, 1)]);
    let event = site.event(EventKind::Escalation, 0);
    assert_eq!(event.subject, "198.19.2.1");
    assert!(event.figures["syns_per_second"] >= event.figures["served_per_second"]);
    settle(&load, |it| {
        it.stream("noisy").share(Outcome::Timeout) > 0.3
            && it.stream("quiet").share(Outcome::OK) > 0.97
    });
    let explained = site.bed.server.throttle(&["explain", "198.19.2.1"]);
    assert!(explained.contains("ignores its refusals"), "{explained}");

    site.server.set_capacity(64, ServiceTime::millis(1));
    wait_until("the limit to lift", || site.syn_limits() == 0);
}

#[test]
fn a_proxy_is_never_singled_out() {
    let site = Site::new(&format!("proxies = ['198.19.2.1']\n{API}limit = 16"));
    let _load = site.offer([
        stream("quiet", 0.3, 1, 4),
        stream("proxy", 2.5, 2, 1),
        stream("noisy", 2.0, 3, 1),
    ]);
    site.event(EventKind::Escalation, 0);
    let refused = || site.report().services[0].refused.busy;
    let so_far = refused();
    wait_until("a second more of refusals", || refused() > so_far + 500);
    let events = site.events(EventKind::Escalation);
    assert!(
        events.iter().all(|it| it.subject == "198.19.3.1"),
        "{events:?}"
    );
}

#[test]
fn a_service_that_spends_the_budget_of_replies_loses_syns_as_a_whole() {
    let site = Site::new(&format!("replies = '40/s'\n{API}limit = 16"));
    let load = site.offer([stream("crowd", 3.0, 1, 250)]);
    assert_eq!(site.event(EventKind::Escalation, 0).subject, "api");
    settle(&load, |it| {
        let refusals = it.count(Outcome::BUSY) as f64 / (it.seconds.end - it.seconds.start);
        refusals <= 66.0 && it.goodput() > 100.0
    });
    assert!(site.report().services[0].replies_withheld > 0);
    assert_eq!(site.syn_limits(), 1);
    drop(load);
    wait_until("the limit to lift", || site.syn_limits() == 0);
}
