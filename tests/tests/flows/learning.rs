//! Classes that are learned from traffic, and what the daemon can have done with each.

use throttle::kernel::admission::LearnedClass;
use throttle_common::admission::layout::budgets::{Standing, rank};
use throttle_common::admission::layout::classes::{
    CLASSES_PER_SERVICE, REQUESTS_TO_SHOW, treatment,
};
use throttle_common::admission::layout::rules::priority;

use crate::rig::{GET, Rig};

fn ask(rig: &Rig, line: &str) -> u16 {
    rig.connect().ask(&format!("{line} HTTP/1.1\r\n\r\n"))
}

fn classes(rig: &Rig) -> Vec<LearnedClass<'_>> {
    rig.budgets.classes_of(rig.ids.services.id("api")).collect()
}

fn shape(class: &LearnedClass<'_>) -> String {
    let (method, shape) = class.method_and_shape();
    if class.key == 0 {
        class.name()
    } else {
        format!("{method} {shape}")
    }
}

#[track_caller]
fn class<'a>(rig: &'a Rig, name: &str) -> LearnedClass<'a> {
    *classes(rig)
        .iter()
        .find(|it| shape(it) == name)
        .expect(name)
}

fn word(number: usize) -> String {
    let letters = [number / 26 % 26, number % 26];
    letters
        .map(|it| char::from(b'a' + it as u8))
        .iter()
        .collect()
}

#[test]
fn requests_of_one_method_and_shape_are_one_class() {
    let rig = Rig::serving("http", "");
    for line in [
        "GET /items/1",
        "GET /items/22?a=b",
        "POST /items/3",
        "GET /%1b[2J",
        "GET *",
    ] {
        ask(&rig, line);
    }
    let counts = classes(&rig)
        .into_iter()
        .map(|it| (shape(&it), it.words.completed.load()));
    let mut counts: Vec<_> = counts.collect();
    counts.sort();
    let expected = [
        ("GET /\x1b[2J", 1),
        ("GET /items/*", 2),
        ("POST /items/*", 1),
        ("other", 1),
    ];
    assert_eq!(
        counts,
        expected.map(|(name, count)| (name.to_owned(), count))
    );
    assert_eq!(rig.samples()[0].class, class(&rig, "GET /items/*").id);
}

#[test]
fn a_family_of_endless_names_leaves_room_for_others() {
    let rig = Rig::serving("http", "");
    for number in 0..300 {
        ask(&rig, &format!("GET /users/{}", word(number)));
    }
    assert!(classes(&rig).len() <= CLASSES_PER_SERVICE * 2 / 3);
    assert!(class(&rig, "GET /users/**").words.admitted.load() > 250);
    ask(&rig, "POST /export");
    assert_eq!(class(&rig, "POST /export").words.admitted.load(), 1);
}

#[test]
fn a_busy_shape_takes_the_entry_of_a_rare_one_and_never_that_of_a_busy_one() {
    let rig = Rig::serving("http", "");
    for number in 0..300 {
        ask(&rig, &format!("GET /{}", word(number)));
    }
    let is_learned_within_ten = |line| {
        for old in classes(&rig) {
            old.words.kept_until_ns.store(u64::MAX / 2);
        }
        for _ in 0..10 {
            ask(&rig, line);
        }
        classes(&rig).iter().any(|it| shape(it) == line)
    };
    assert!(is_learned_within_ten("GET /checkout"));
    for old in classes(&rig) {
        old.words.requests.store(REQUESTS_TO_SHOW);
    }
    assert!(!is_learned_within_ten("GET /basket"));
}

#[test]
fn an_idle_entry_goes_to_a_new_shape_without_its_treatment_or_its_right_to_be_shown() {
    let rig = Rig::serving("http", "");
    for number in 0..200 {
        ask(&rig, &format!("GET /{}/x", word(number)));
    }
    for old in classes(&rig) {
        old.words.treatment.store(treatment::WAITS);
        old.words.kept_until_ns.store(1);
        old.words.requests.store(REQUESTS_TO_SHOW);
        old.words.clients.store(u64::MAX);
    }
    ask(&rig, "GET /new");
    assert_eq!(
        class(&rig, "GET /new").words.treatment.load(),
        treatment::QUEUES
    );
    for _ in 1..REQUESTS_TO_SHOW {
        assert_eq!(class(&rig, "GET /new").name(), "other");
        ask(&rig, "GET /new");
    }
    let new = class(&rig, "GET /new");
    assert_eq!(
        (&*new.name(), new.words.clients.load().count_ones()),
        ("GET /new", 1)
    );
}

#[test]
fn a_class_that_waits_takes_no_slot_is_never_refused_and_is_still_timed() {
    let rig = Rig::serving("http", "");
    ask(&rig, "GET /poll");
    class(&rig, "GET /poll")
        .words
        .treatment
        .store(treatment::WAITS);
    let _other = rig.fill();
    let mut poll = rig.connect();
    assert!(poll.send("GET /poll HTTP/1.1\r\n\r\n").is_passed());
    assert_eq!((rig.in_flight(), rig.connect().ask(GET)), (1, 503));
    poll.reply(crate::rig::OK);
    assert_eq!(rig.samples().len(), 2);
}

#[test]
fn cheap_classes_pass_a_full_pool_on_one_shared_budget() {
    let rig = Rig::serving("http", "");
    for line in ["GET /up", "GET /ready"] {
        ask(&rig, line);
        class(&rig, line).words.treatment.store(treatment::CHEAP);
    }
    rig.pool().spared_interval_ns.store(3_600_000_000_000);
    rig.pool().spared_burst.store(3);
    let _other = rig.fill();
    let lines = ["GET /up", "GET /ready", "GET /new", "GET /up", "GET /ready"];
    assert_eq!(lines.map(|line| ask(&rig, line)), [200, 200, 503, 200, 503]);
    assert_eq!(rig.in_flight(), 1);
}

#[test]
fn a_fair_share_is_used_up_by_work_and_not_by_requests() {
    let rig = Rig::serving("http", "");
    ask(&rig, "GET /report");
    class(&rig, "GET /report").words.work_milli.store(50_000);
    let hour_ns = 3_600_000_000_000;
    rig.pool().fair_cost_ns.store(hour_ns);
    rig.pool().quiet_debt_ns.store(20 * hour_ns);
    rig.pool().share_debt_ns.store(20 * hour_ns);
    let _other = rig.connect_from(throttle_tests::client4(1, 1)).send(GET);
    let over_share = rank(priority::NORMAL, Standing::OverShare);
    rig.pool().ranks[over_share].ceiling.store(1);
    assert_eq!([(); 10].map(|()| ask(&rig, "GET /page")), [200; 10]);
    assert_eq!([(); 2].map(|()| ask(&rig, "GET /report")), [200, 503]);
}

#[test]
fn the_assets_under_one_first_segment_are_one_class() {
    let rig = Rig::serving("http", "");
    let assets = "/a/x.css /a/b/Y.JS?v=1 /a/b/c/d/e/f/g.min.woff2 /a/7.jpeg /x.ico";
    for path in assets
        .split(' ')
        .chain(["/a/x.php", "/a/jpeg", "/a/x.css/y", "/a/x.json"])
    {
        ask(&rig, &format!("GET {path}"));
    }
    let completed = |name| class(&rig, name).words.completed.load();
    assert_eq!([completed("GET /a/*.*"), completed("GET /*.*")], [4, 1]);
}
