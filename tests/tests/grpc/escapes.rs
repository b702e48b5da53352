//! Ordinary calls that are hard to read or to refuse, on the in-memory kernel.

use throttle_common::admission::protocol::{Declared, Side};
use throttle_fuzz::channel::{self, Channel};

use crate::calls::{GO, GRPC, NODE, PLAIN, UPLOAD, call, finish, latest, with_quota};

fn cut_call(channel: &mut Channel, choice: usize, size: usize) -> Option<String> {
    channel.ends.call(choice);
    channel.send_cut(Side::Client, size);
    channel.flush();
    latest(channel).status.clone()
}

#[test]
fn a_large_token_before_the_key_hides_no_call_from_its_quota() {
    for token_bytes in [2500, 4090, 4200, 7000, 16_000, 16_384, 20_000] {
        for size in [536, 1448, 8948, 60_000] {
            for (choice, status) in [(GRPC, "8"), (UPLOAD, "429")] {
                let kernel = with_quota(Declared::Http2, 60);
                let mut channel = Channel::new(&kernel, (size % 16) & !3);
                channel.ends.token_bytes = token_bytes;
                channel.flush();
                let statuses = [(); 3].map(|()| cut_call(&mut channel, choice, size));
                let expected = [None, Some(status), Some(status)];
                let context = format!("{token_bytes} bytes by {size}");
                assert_eq!(
                    statuses.each_ref().map(Option::as_deref),
                    expected,
                    "{context}"
                );
            }
        }
    }
}

#[test]
fn a_cut_call_is_not_taken_for_another_tenants_on_a_connection_that_they_share() {
    let kernel = with_quota(Declared::Http2, 60);
    let mut channel = Channel::new(&kernel, GO);
    channel.ends.token_bytes = 3000;
    channel.flush();
    for key in ["other", "gold", "other", "gold", "other"] {
        channel.ends.key = key;
        assert_eq!(cut_call(&mut channel, GRPC, 1448), None);
    }
    assert_eq!(kernel.the_service().escaped_calls.load(), 0);
}

#[test]
fn a_call_that_is_alone_is_refused_wherever_it_is_cut() {
    for size in 1..80 {
        let kernel = with_quota(Declared::Http2, 60);
        let mut channel = Channel::new(&kernel, GO);
        channel.flush();
        call(&mut channel, GRPC);
        finish(&mut channel, "0");
        assert_eq!(cut_call(&mut channel, GRPC, size).as_deref(), Some("8"));
    }
}

#[test]
fn among_refusals_a_call_escapes_only_if_it_could_be_a_health_check_where_it_is_cut() {
    // The method, the scheme and the start of the path, in the model's order.
    for (choice, expected) in [(PLAIN, vec![]), (GRPC, (10..=14).collect())] {
        let kernel = with_quota(Declared::Http2, 60);
        let mut channel = Channel::new(&kernel, GO);
        channel.flush();
        call(&mut channel, choice);
        call(&mut channel, choice);
        let is_admitted = |size: &usize| {
            channel.ends.call(choice);
            channel.send_part(Side::Client, *size);
            channel.flush();
            latest(&channel).status.is_none()
        };
        let escaped: Vec<_> = (1..100).filter(is_admitted).collect();
        assert_eq!(escaped, expected);
        assert_eq!(
            kernel.the_service().escaped_calls.load(),
            escaped.len() as u64
        );
    }
}

#[test]
fn a_server_with_no_setting_to_spare_is_covered_from_its_first_answer() {
    for options in [NODE, NODE | 4, NODE | 8] {
        let kernel = channel::kernel(Declared::Auto);
        let mut channel = Channel::new(&kernel, options);
        channel.ends.sends_dates = true;
        kernel.set_limit(1);
        channel.flush();
        for _ in 0..6 {
            assert_eq!(call(&mut channel, GRPC), None);
            finish(&mut channel, "0");
        }
        assert!(latest(&channel).told("date").is_some());
        call(&mut channel, GRPC);
        assert_eq!(call(&mut channel, GRPC).as_deref(), Some("14"));
        assert_eq!(kernel.the_service().uncovered_calls.load(), 1);
    }
}

#[test]
fn an_upgraded_connection_is_followed_and_its_first_call_keeps_its_slot() {
    for size in [1, 7, 13, 48, 50] {
        let kernel = channel::kernel(Declared::Auto);
        kernel.set_limit(1);
        let mut channel = Channel::upgraded(&kernel, GO);
        // The 101 is cut, and the greeting is not.
        channel.send_part(Side::Server, size);
        channel.flush();
        assert_eq!(call(&mut channel, GRPC).as_deref(), Some("14"));
        finish(&mut channel, "0");
        assert_eq!(channel.ends.calls[&1].status.as_deref(), Some("0"));
        assert_eq!(kernel.samples.borrow().len(), 1);
        assert_eq!(call(&mut channel, GRPC), None);
    }
}

#[test]
fn an_upgrade_on_a_service_declared_http_is_counted_as_http2() {
    let kernel = channel::kernel(Declared::Http);
    let mut channel = Channel::upgraded(&kernel, GO);
    channel.flush();
    let spoken = kernel.the_service().spoken.of(Declared::Http2).load();
    assert_eq!((spoken, kernel.the_pool().in_flight.load()), (1, 0));
    assert!(channel.is_unedited());
}
