//! Model peers on the in-memory kernel.

use std::collections::BTreeSet;
use std::panic::catch_unwind;

use throttle_common::admission::layout::records::outcome;
use throttle_common::admission::protocol::Declared;
use throttle_common::admission::protocol::Side;
use throttle_common::admission::slots::Ledger;
use throttle_fuzz::channel::{self, Channel, GOLD, Loss};
use throttle_fuzz::frames;

use crate::calls::{GRPC, HEALTH_CHECK, PLAIN, UPLOAD, call, full};

fn scripts(count: usize, most_bytes: usize) -> impl Iterator<Item = Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..count).map(move |_| {
        (0..random.usize(..most_bytes))
            .map(|_| random.u8(..))
            .collect()
    })
}

#[test]
fn no_loss_order_or_cut_breaks_a_connection() {
    let (mut statuses, mut failed) = (BTreeSet::new(), Vec::new());
    for script in scripts(10_000, 160) {
        match catch_unwind(|| channel::run(&script)) {
            Ok(calls) => statuses.extend(calls.into_iter().filter_map(|it| it.status)),
            Err(_) => failed.push(script),
        }
    }
    assert_eq!(failed.iter().min_by_key(|script| script.len()), None);
    // An answer that is cut, or comes from a server that keeps its table, stays as it is.
    let expected = ["0", "12", "14", "404", "500", "503"].map(str::to_owned);
    assert_eq!(statuses, expected.into());
}

#[test]
fn any_bytes_pass_as_frames_and_as_header_blocks() {
    for script in scripts(2000, 80) {
        // Random lengths would all be too long.
        let small = script
            .iter()
            .map(|it| if it & 0x80 == 0 { 0 } else { it % 10 });
        frames::send_frames(&small.collect::<Vec<_>>());
        frames::send_blocks(&script);
    }
}

#[test]
fn a_call_of_any_size_is_refused_in_its_own_protocol_but_never_a_health_check() {
    // Each of the peers that have a setting to spare, with each way to encode.
    for options in (0..32).filter(|it| it & 3 != 3) {
        let kernel = channel::kernel(Declared::Http2);
        let mut channel = full(&kernel, options);
        assert_eq!(call(&mut channel, HEALTH_CHECK), None);
        assert_eq!(call(&mut channel, PLAIN).as_deref(), Some("503"));
        assert_eq!(call(&mut channel, UPLOAD).as_deref(), Some("503"));
        let is_usual = |choice: &usize| choice % 5 != 4 && choice % 7 != 6;
        for choice in (0..300).filter(is_usual) {
            let status = call(&mut channel, choice);
            assert_eq!(status.as_deref(), Some("14"), "{options}, {choice}");
        }
        assert_eq!(kernel.the_service().uncovered_calls.load(), 0);
    }
}

#[test]
fn hundreds_of_calls_in_one_segment_are_refused_until_no_edit_has_room() {
    let kernel = channel::kernel(Declared::Http2);
    let mut channel = full(&kernel, 4);
    for _ in 0..300 {
        channel.ends.call(GRPC);
    }
    channel.flush();
    let calls = channel.ends.calls.values();
    let refused = calls
        .filter(|it| it.status.as_deref() == Some("14"))
        .count();
    assert_eq!(
        (refused, kernel.the_service().uncovered_calls.load()),
        (254, 46)
    );
    assert_eq!(call(&mut channel, GRPC).as_deref(), Some("14"));
}

#[test]
fn calls_beyond_a_gap_are_admitted_and_the_next_is_refused_again() {
    let kernel = channel::kernel(Declared::Http2);
    let mut channel = full(&kernel, 8);
    for loss in [Loss::BeforeHook, Loss::None, Loss::None] {
        channel.ends.call(GRPC);
        channel.send_new(Side::Client, loss);
    }
    channel.flush();
    assert_eq!(call(&mut channel, GRPC).as_deref(), Some("14"));
    let diverted: Vec<_> = channel
        .ends
        .calls
        .values()
        .map(|it| it.is_diverted)
        .collect();
    assert_eq!(diverted, [false, true, false, false, true]);
    assert_eq!(kernel.meter_of(GOLD).requests.load(), 3);
}

#[test]
fn after_two_gaps_calls_are_refused_again_once_the_server_confirms_the_guess() {
    let kernel = channel::kernel(Declared::Http2);
    let mut channel = full(&kernel, 8);
    for loss in [Loss::BeforeHook, Loss::None].repeat(2) {
        channel.ends.call(GRPC);
        channel.send_new(Side::Client, loss);
    }
    channel.flush();
    assert_eq!(call(&mut channel, GRPC), None);
    while channel.ends.answer("0", 0) {}
    channel.flush();
    assert_eq!(call(&mut channel, GRPC), None);
    assert_eq!(call(&mut channel, GRPC).as_deref(), Some("14"));
}

#[test]
fn a_failure_and_a_late_cancel_reach_the_controller() {
    let kernel = channel::kernel(Declared::Http2);
    let mut channel = Channel::new(&kernel, 4);
    // The second of each is a reference to the server's dynamic table.
    for status in ["0", "14", "8", "4", "5"].repeat(2) {
        call(&mut channel, GRPC);
        channel.ends.answer(status, 0);
        channel.flush();
    }
    call(&mut channel, GRPC);
    kernel.now_ns.update(|now_ns| now_ns + 1_000_000_000);
    channel.ends.cancel(10);
    channel.flush();

    let outcomes: Vec<_> = kernel
        .samples
        .borrow()
        .iter()
        .map(|it| it.outcome)
        .collect();
    let (answered, failed) = (outcome::ANSWERED, outcome::FAILED);
    let expected = [answered, failed, failed, failed, answered].repeat(2);
    assert_eq!(outcomes, [expected, vec![outcome::ABANDONED]].concat());
}

#[test]
fn the_path_of_a_method_is_its_class() {
    let kernel = channel::kernel(Declared::Http2);
    let _channel = full(&kernel, 4);
    let class = kernel
        .class(kernel.leases()[0].ticket.class().into())
        .unwrap();
    let shape = class.shape.each_ref().map(|word| word.load().to_ne_bytes());
    assert!(shape.as_flattened().starts_with(b"/shop.Orders/Get\0"));
}

#[test]
fn before_a_detach_a_refusal_is_finished_and_no_other_begun() {
    let kernel = channel::kernel(Declared::Http2);
    let mut channel = full(&kernel, 0);
    assert_eq!(kernel.editing.latest_ns.load(), 0);
    channel.ends.call(GRPC);
    channel.send_new(Side::Client, Loss::AfterHook);
    kernel.editing.paused_until_ns.store(u64::MAX);
    assert_eq!(call(&mut channel, GRPC), None);
    assert_eq!(channel.ends.calls[&3].status.as_deref(), Some("14"));
    assert_ne!(kernel.editing.latest_ns.load(), 0);
}

#[test]
fn a_dry_run_and_a_service_declared_http_change_no_byte() {
    for (declared, dry_run, timed) in [(Declared::Http2, 1, 3), (Declared::Http, 0, 0)] {
        let mut kernel = channel::kernel(declared);
        kernel.host.dry_run = dry_run;
        let mut channel = full(&kernel, 0);
        assert_eq!([(); 2].map(|()| call(&mut channel, GRPC)), [None, None]);
        while channel.ends.answer("0", 0) {}
        channel.flush();

        let service = kernel.the_service();
        assert!(channel.is_unedited());
        assert_eq!(kernel.samples.borrow().len() as u64, timed);
        assert_eq!(service.uncovered_calls.load(), timed);
        // Only the first call spells its headers out.
        assert_eq!(service.unclassified.load(), timed.saturating_sub(1));
    }
}
