//! Servers that take a diverted call badly, on the in-memory kernel.

use throttle_common::admission::layout::diversions::Obstacle;
use throttle_common::admission::memory::in_memory::InMemory;
use throttle_common::admission::protocol::Declared;
use throttle_common::admission::protocol::http2::kind;
use throttle_fuzz::channel::{self, Channel, Fallback};

use crate::calls::{GO, GRPC, PLAIN, SECOND_NS, TONIC, UPLOAD, call, finish, full, latest, wait};

fn obstacle(kernel: &InMemory) -> Obstacle {
    let is_declared = kernel.rules.declared() != Declared::Auto;
    (kernel.the_service().diversions).worst_obstacle(is_declared, kernel.now_ns.get())
}

#[test]
fn a_handler_that_takes_any_path_runs_once_and_its_success_is_not_passed_on() {
    for (choice, spared) in [(PLAIN, GRPC), (UPLOAD, GRPC), (GRPC, PLAIN)] {
        let kernel = channel::kernel(Declared::Http2);
        let mut channel = full(&kernel, GO);
        channel.ends.fallback = Fallback::Succeeds;
        call(&mut channel, choice);
        assert_eq!(latest(&channel).told(":status"), Some("503"));
        assert_eq!(obstacle(&kernel), Obstacle::Accepted);

        channel.ends.fallback = Fallback::Rejects;
        assert_eq!(call(&mut channel, choice), None);
        assert_eq!(kernel.the_service().escaped_calls.load(), 1);
        assert!(call(&mut channel, spared).is_some());
    }
}

#[test]
fn a_success_is_not_passed_on_even_from_a_server_that_keeps_its_table() {
    let kernel = channel::kernel(Declared::Http2);
    let mut channel = full(&kernel, GO);
    (channel.ends.fallback, channel.ends.server.is_deaf) = (Fallback::Succeeds, true);
    call(&mut channel, UPLOAD);
    assert_eq!(latest(&channel).told(":status"), Some("500"));
}

#[test]
fn a_detach_waits_for_an_answer_of_which_nothing_is_known_yet() {
    let kernel = channel::kernel(Declared::Http2);
    let mut channel = full(&kernel, GO);
    let is_awaited = || kernel.editing.latest_ns.load() > kernel.now_ns.get() + SECOND_NS;
    call(&mut channel, UPLOAD);
    assert!(is_awaited());
    wait(&kernel, 3 * SECOND_NS);
    call(&mut channel, UPLOAD);
    assert!(!is_awaited());
}

#[test]
fn rejections_that_stay_slow_end_the_diverting_for_a_while() {
    let kernel = channel::kernel(Declared::Http2);
    let mut channel = full(&kernel, GO);
    channel.ends.fallback = Fallback::RejectsLater;
    for _ in 0..3 {
        assert_eq!(obstacle(&kernel), Obstacle::None);
        call(&mut channel, PLAIN);
        wait(&kernel, 2 * SECOND_NS);
        channel.ends.reject_withheld();
        channel.flush();
        assert_eq!(latest(&channel).told(":status"), Some("503"));
    }
    assert_eq!(obstacle(&kernel), Obstacle::Slow);
    wait(&kernel, 60 * SECOND_NS);
    assert_eq!(obstacle(&kernel), Obstacle::None);
}

#[test]
fn a_server_that_ignores_the_path_is_told_from_one_that_has_stalled() {
    for (is_at_work, expected) in [(true, Obstacle::Slow), (false, Obstacle::None)] {
        let kernel = channel::kernel(Declared::Http2);
        let mut channel = full(&kernel, GO);
        channel.ends.fallback = Fallback::RejectsLater;
        for _ in 0..4 {
            call(&mut channel, PLAIN);
            wait(&kernel, 2 * SECOND_NS);
            if is_at_work {
                // The slot is freed, a later call is answered, and another takes the slot.
                for _ in 0..2 {
                    finish(&mut channel, "0");
                    call(&mut channel, PLAIN);
                }
            }
        }
        assert_eq!(obstacle(&kernel), expected);
    }
}

#[test]
fn a_connection_that_ends_after_a_diverted_upload_is_the_last_unless_that_was_announced() {
    for (error_code, pause_ns, expected) in [
        (None, 0, Obstacle::Ended),
        (Some(1), 0, Obstacle::Ended),
        (Some(0), 0, Obstacle::None),
        (None, 2 * SECOND_NS, Obstacle::None),
    ] {
        let kernel = channel::kernel(Declared::Http2);
        let mut channel = full(&kernel, GO);
        call(&mut channel, UPLOAD);
        wait(&kernel, pause_ns);
        if let Some(code) = error_code {
            (channel.ends.server).send(kind::GOAWAY, 0, 0, &[0, 0, 0, 3, 0, 0, 0, code]);
            channel.flush();
        }
        channel.close();
        assert_eq!(obstacle(&kernel), expected, "{error_code:?}");

        let mut next = Channel::new(&kernel, GO);
        next.flush();
        kernel.the_pool().in_flight.store(1);
        assert!(call(&mut next, PLAIN).is_some());
        assert_eq!(
            call(&mut next, UPLOAD).is_none(),
            expected == Obstacle::Ended
        );
    }
}

#[test]
fn auto_diverts_a_plain_call_only_after_a_404_and_an_upload_never() {
    let kernel = channel::kernel(Declared::Auto);
    let mut channel = full(&kernel, GO);
    let refused =
        |channel: &mut Channel| [GRPC, PLAIN, UPLOAD].map(|it| call(channel, it).is_some());
    assert_eq!(refused(&mut channel), [true, false, false]);
    assert_eq!(obstacle(&kernel), Obstacle::Unproven);
    channel.ends.answer("404", 0);
    assert_eq!(refused(&mut channel), [true, true, false]);
}

#[test]
fn a_service_whose_calls_are_not_diverted_keeps_its_header_compression() {
    let kernel = InMemory::serving(throttle_fuzz::wire::PORT, Declared::Auto);
    let bytes_of_a_call = |channel: &mut Channel| {
        let before = channel.ends.client.written.len();
        call(channel, PLAIN);
        let bytes = channel.ends.client.written.len() - before;
        finish(channel, "0");
        bytes
    };
    // Nothing is known of the service when its first connection begins.
    let mut first = Channel::new(&kernel, GO);
    first.ends.sends_dates = true;
    first.flush();
    let [spelled, _, compressed] = [(); 3].map(|()| bytes_of_a_call(&mut first));
    assert!(compressed * 4 < spelled, "{compressed} of {spelled}");
    first.close();

    let mut second = Channel::new(&kernel, GO);
    second.flush();
    assert_eq!(
        [(); 2].map(|()| bytes_of_a_call(&mut second))[1],
        compressed
    );
    assert!(second.is_unedited());
}

#[test]
fn refusals_by_a_server_that_ends_as_tonic_does_bring_few_frames_of_unknown_type() {
    let kernel = channel::kernel(Declared::Http2);
    let mut channel = full(&kernel, TONIC);
    channel.ends.fallback = Fallback::RejectsLater;
    let mut statuses = |calls: usize, has_frame_between: bool| {
        for _ in 0..calls {
            channel
                .ends
                .call(if has_frame_between { UPLOAD } else { GRPC });
            channel.ends.call(GRPC);
        }
        channel.flush();
        channel.ends.reject_withheld();
        channel.flush();
        assert!(latest(&channel).has_ended);
        let status = latest(&channel).status.clone().unwrap();
        (status, channel.ends.client.unknown_frames)
    };
    // The one is the acknowledgment of the settings that the first refusal sent.
    for calls in [1, 50].repeat(12) {
        assert_eq!(statuses(calls, false), ("14".to_owned(), 1));
    }
    assert_eq!(statuses(50, true), ("14".to_owned(), 51));
    let last = (0..20).map(|_| statuses(50, true)).last();
    assert_eq!(last, Some(("503".to_owned(), 501)));
}
