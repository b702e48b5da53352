//! What it costs the kernel to rank a request by its whole head.
//!
//! The same request goes to a service that knows its tenant from the address, before the first byte,
//! and to one that must wait for the key in the last header.

use std::time::Duration;

use throttle::policy::{Limit, Protocol, Secret, Tenant};
use throttle_tests::rig::{Client, Rig, policy};
use throttle_tests::{Report, Target, client4, median};

const ROUNDS: usize = 51;
const REQUESTS: u32 = 2000;
const KEY: &str = "key-7c1f9a52e8d34b60";
const HEAD: &str = "GET /orders/7 HTTP/1.1\r\nHost: api.example\r\n\
    User-Agent: Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0\r\n\
    Accept: application/json\r\nAccept-Language: en-US,en;q=0.5\r\n\
    Accept-Encoding: gzip, deflate, br, zstd\r\nReferer: https://shop.example/orders\r\n\
    Cookie: session=6f1c0e9d2b7a48c3a5e4d1f08b3c7a92; theme=dark\r\nConnection: keep-alive\r\n";

pub fn measure(report: &mut Report) {
    let tenant = Tenant {
        name: "shop".into(),
        ..Tenant::default()
    };
    let by_address = Tenant {
        sources: vec!["0.0.0.0/1".parse().unwrap(), "128.0.0.0/1".parse().unwrap()],
        ..tenant.clone()
    };
    let by_head = Tenant {
        keys: vec![Secret::new(KEY)],
        ..tenant
    };
    let mut sites = [by_address, by_head].map(|tenant| {
        let rig = Rig::new(policy(Protocol::Http, Limit::Adaptive, vec![tenant]));
        let request = format!("{HEAD}X-Api-Key: {KEY}\r\n\r\n");
        (Client::connect(&rig, client4(0, 1), request), rig)
    });
    // In turns, so that both meet the same noise.
    let rounds: Vec<[f64; 2]> = (0..ROUNDS)
        .map(|_| sites.each_mut().map(|(client, rig)| mean_ns(client, rig)))
        .collect();
    for (site, name) in ["its address", "its whole head"].into_iter().enumerate() {
        let time_ns = median(rounds.iter().map(|round| round[site]).collect());
        report.note(&format!("a request ranked by {name}"), time_ns, "ns");
    }
    let ratio = median(rounds.iter().map(|[plain, whole]| whole / plain).collect());
    let added = 100.0 * (ratio - 1.0);
    report.check("added by the whole head", added, "%", Target::at_most(10.0));
}

fn mean_ns(client: &mut Client, rig: &mut Rig) -> f64 {
    rig.tick_if_due();
    let spent: Duration = (0..REQUESTS)
        .map(|_| client.ask(rig).expect("nothing is refused"))
        .sum();
    spent.as_nanos() as f64 / f64::from(REQUESTS)
}
