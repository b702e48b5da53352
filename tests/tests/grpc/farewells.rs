//! What a refused client is told, and calls that the kernel answers itself.

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use throttle_common::admission::protocol::{Declared, Side};
use throttle_fuzz::channel::{self, Channel, Fallback, Loss};

use crate::calls::{GO, GRPC, NODE, PLAIN, UPLOAD, call, finish, full, latest, with_quota};

#[test]
fn a_quota_says_when_to_come_back_in_each_way_that_clients_read() {
    for seconds in [1_u32, 9, 10, 127, 128, 1200, 16_384, 65_535] {
        let kernel = with_quota(Declared::Http2, seconds);
        let mut channel = Channel::new(&kernel, GO);
        channel.flush();
        assert_eq!(call(&mut channel, GRPC), None);
        assert_eq!(call(&mut channel, PLAIN).as_deref(), Some("429"));
        channel.ends.token_bytes = 100;
        assert_eq!(call(&mut channel, GRPC).as_deref(), Some("8"));
        let told = |name| latest(&channel).told(name).unwrap();
        assert_eq!(told("grpc-retry-pushback-ms"), format!("{seconds}000"));

        let status = BASE64_STANDARD_NO_PAD.decode(told("grpc-status-details-bin"));
        let field = |tag: u8, bytes: &[u8]| [&[tag, bytes.len() as u8], bytes].concat();
        let [low, middle, high] = [0, 7, 14].map(|shift| (seconds >> shift) as u8 & 0x7f);
        let retry_info = field(0x0a, &[0x08, low | 0x80, middle | 0x80, high]);
        let any = [
            field(0x0a, b"/google.rpc.RetryInfo"),
            field(0x12, &retry_info),
        ];
        let expected = [vec![0x08, 8], field(0x1a, &any.concat())].concat();
        assert_eq!(status.unwrap(), expected);

        call(&mut channel, UPLOAD);
        let told = latest(&channel).told("retry-after");
        assert_eq!(told, Some(&*seconds.to_string()));
    }
}

#[test]
fn a_busy_server_does_not_hold_its_client_back_from_another() {
    let kernel = channel::kernel(Declared::Http2);
    let mut channel = full(&kernel, GO);
    call(&mut channel, GRPC);
    let told = ["retry-after", "grpc-retry-pushback-ms"].map(|it| latest(&channel).told(it));
    assert_eq!(told, [Some("1"), None]);
}

#[test]
fn nginx_gets_a_whole_answer_whatever_has_become_of_the_greeting() {
    for options in 0..4 {
        for greeting in [None, Some(Loss::None), Some(Loss::AfterHook)] {
            for (choice, status) in [(GRPC, "14"), (UPLOAD, "503")] {
                let kernel = channel::kernel(Declared::Auto);
                kernel.set_limit(1);
                kernel.the_pool().in_flight.store(1);
                let mut channel = Channel::new(&kernel, options);
                channel.ends.client.send_settings(&[(1, 0)]);
                channel.ends.call(choice);
                if let Some(loss) = greeting {
                    channel.send_new(Side::Server, loss);
                }
                channel.send_new(Side::Client, Loss::None);
                // The server's own bytes may no longer follow.
                channel.flush();

                let call = latest(&channel);
                assert_eq!(
                    (call.status.as_deref(), call.has_ended),
                    (Some(status), true)
                );
                assert_eq!(channel.ends.client.last_stream, Some(1));
                assert!(!channel.ends.answer("0", 0), "the server has the call");
            }
        }
    }
}

#[test]
fn other_clients_that_connect_for_each_call_are_known_by_that() {
    let kernel = channel::kernel(Declared::Http2);
    kernel.set_limit(1);
    kernel.the_pool().in_flight.store(1);
    let is_refused = || {
        let mut channel = Channel::new(&kernel, NODE);
        let status = call(&mut channel, GRPC);
        channel.close();
        status.is_some()
    };
    assert_eq!((0..40).position(|_| is_refused()), Some(32));
}

#[test]
fn a_quota_closes_a_connection_only_for_a_call_that_is_alone_and_cannot_be_diverted() {
    let kernel = with_quota(Declared::Http2, 60);
    let mut channel = Channel::new(&kernel, GO);
    channel.ends.fallback = Fallback::Succeeds;
    channel.flush();
    assert_eq!(call(&mut channel, PLAIN), None);
    call(&mut channel, PLAIN);
    assert_eq!(call(&mut channel, PLAIN), None);
    finish(&mut channel, "0");
    assert_eq!(call(&mut channel, UPLOAD), None);
    channel.ends.answer("0", 0);
    channel.send_new(Side::Server, Loss::AfterHook);
    channel.ends.call(PLAIN);
    channel.send_new(Side::Client, Loss::None);
    finish(&mut channel, "0");
    assert!(!channel.is_closed());

    assert_eq!(call(&mut channel, PLAIN).as_deref(), Some("429"));
    assert_eq!(channel.ends.client.last_stream, Some(11));
}

#[test]
fn an_overload_closes_no_connection_that_its_client_would_keep() {
    let kernel = channel::kernel(Declared::Auto);
    let mut channel = full(&kernel, GO);
    finish(&mut channel, "0");
    kernel.the_pool().in_flight.store(1);
    assert_eq!(call(&mut channel, PLAIN), None);
}
