//! The meters say what the server's sockets received and sent, whatever the network loses.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use throttle::api::usage::Row;
use throttle_tests::{CLIENT4, Host, PATIENCE, SERVER4, require, succeed};

const CONNECTIONS: usize = 10;
const EXCHANGES_EACH: usize = 20;

/// Every hundredth packet is repeated, and two are lost, so that what follows arrives out of order.
const LOSSY: &str = "table netdev lossy {
    chain from_client { type filter hook ingress device near priority 0;
        ip protocol tcp numgen inc mod 50 == 49 counter drop
        ip protocol tcp numgen inc mod 100 == 70 dup to far; }
    chain from_server { type filter hook ingress device far priority 0;
        ip protocol tcp numgen inc mod 50 == 49 counter drop
        ip protocol tcp numgen inc mod 100 == 70 dup to near; }
}
";

/// Returns the bridge between them.
fn join(client: &Host, server: &Host) -> Host {
    let bridge = Host::new();
    bridge.ip("link add bridge0 up type bridge");
    for (host, device, address, port) in [
        (client, "cli0", CLIENT4, "near"),
        (server, "srv0", SERVER4, "far"),
    ] {
        bridge.connect(port, host, device);
        bridge.ip(&format!("link set {port} master bridge0"));
        host.ip(&format!("address add {address}/24 dev {device}"));
        // Or a whole message would be lost as one packet.
        host.disable_offloads(device);
    }
    let rules = bridge.write("rules.nft", LOSSY);
    succeed(
        bridge
            .command(require("nft", "nftables"))
            .arg("-f")
            .arg(rules),
    );
    bridge
}

/// A request and its response, with heads and bodies of one segment and of several.
fn exchange(random: &mut fastrand::Rng) -> [String; 2] {
    let mut filler = |most| "x".repeat(*random.choice(&[0, 100, most]).unwrap());
    let (cookie, upload, download) = (filler(4000), filler(9000), filler(20_000));
    let framed = |body: String| format!("Content-Length: {}\r\n\r\n{body}", body.len());
    [
        format!(
            "POST / HTTP/1.1\r\nCookie: a={cookie}\r\n{}",
            framed(upload)
        ),
        format!("HTTP/1.1 200 OK\r\n{}", framed(download)),
    ]
}

fn receive(stream: &mut TcpStream, message: &str) {
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut received = vec![0; message.len()];
    stream.read_exact(&mut received).unwrap();
    assert!(received == message.as_bytes());
}

#[test]
fn every_request_and_byte_is_metered_once_through_loss_and_repeats() {
    let (client, server) = (Host::new(), Host::new());
    let bridge = join(&client, &server);
    let _daemon = server.start("[[service]]\nport = 8080\nlimit = 100\nstrict = false");
    let listener = server.enter(|| TcpListener::bind((SERVER4, 8080)).unwrap());
    let mut random = fastrand::Rng::with_seed(15);
    let scripts = [(); CONNECTIONS].map(|()| [(); EXCHANGES_EACH].map(|()| exchange(&mut random)));

    thread::scope(|scope| {
        for script in &scripts {
            let mut near = client.enter(|| TcpStream::connect((SERVER4, 8080)).unwrap());
            scope.spawn(move || {
                for [request, response] in script {
                    near.write_all(request.as_bytes()).unwrap();
                    receive(&mut near, response);
                }
            });
            let (mut far, _) = listener.accept().unwrap();
            scope.spawn(move || {
                for [request, response] in script {
                    receive(&mut far, request);
                    far.write_all(response.as_bytes()).unwrap();
                }
            });
        }
    });

    let rows: Vec<Row> = serde_json::from_str(&server.throttle(&["usage", "--json"])).unwrap();
    let (requests, bytes) = (rows.iter().map(|it| (it.counts.requests, it.counts.bytes)))
        .fold((0, 0), |sum, row| (sum.0 + row.0, sum.1 + row.1));
    let messages = scripts.as_flattened().as_flattened();
    assert_eq!(requests, (CONNECTIONS * EXCHANGES_EACH) as u64);
    assert_eq!(
        bytes,
        messages.iter().map(|it| it.len() as u64).sum::<u64>()
    );
    let rules = succeed(bridge.command("nft").args(["list", "ruleset"]));
    assert!(!rules.contains("packets 0 "), "nothing was lost: {rules}");
}
