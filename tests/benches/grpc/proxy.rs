//! nginx's `grpc_pass`, as the protected server and as the client of one.

use std::net::TcpStream;

use throttle_tests::grpc::{PORT, Peer, connections_opened, service};
use throttle_tests::{Host, Process, Report, SERVER4, Testbed, require, wait_until};

use crate::matrix::{CALLS, HANDLER_MILLIS, LIMIT, THREADS, check};

const PROXY_PORT: u16 = 8081;

pub fn measure(report: &mut Report) {
    let peer = Peer::grpcio();
    for (percent, is_protected) in [(0, true), (0, false), (2, true), (2, false)] {
        let network = Host::new();
        let bed = Testbed::lossy(&network, percent);
        let (host, address, port, name) = if is_protected {
            (
                &bed.server,
                SERVER4.to_string(),
                PROXY_PORT,
                "grpcio to nginx",
            )
        } else {
            (&bed.client, "127.0.0.1".to_owned(), PORT, "nginx to grpcio")
        };
        let _daemon =
            bed.start(&service("grpc", LIMIT).replace(&PORT.to_string(), &port.to_string()));
        let server = peer.serve(&bed.server, HANDLER_MILLIS, &[]);
        let _nginx = nginx(host);
        let (target, opened) = (
            format!("{address}:{PROXY_PORT}"),
            connections_opened(&bed.client),
        );
        let calls = peer
            .call_at(&bed.client, &target, CALLS, THREADS, &[])
            .finish();
        // As a client it opens a connection for each call.
        let expected = 1 + u64::from(!is_protected) * u64::from(CALLS);
        let reconnects = (connections_opened(&bed.client) - opened).abs_diff(expected);
        check(
            report,
            &format!("{percent}% loss, {name}"),
            &calls,
            server.handled(),
            reconnects,
        );
    }
}

fn nginx(host: &Host) -> Process {
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; error_log /dev/null; events {{}}
         http {{
             access_log off;
             server {{ listen {PROXY_PORT} http2; location / {{ grpc_pass {SERVER4}:{PORT}; }} }}
         }}"
    );
    let mut nginx = host.command(require("nginx", "nginx-light"));
    nginx.args(["-e", "stderr", "-p"]).arg(host.dir());
    let nginx = Process::spawn(nginx.arg("-c").arg(host.write("nginx.conf", config)));
    wait_until("nginx to listen", || {
        (host.enter(|| TcpStream::connect(("127.0.0.1", PROXY_PORT)))).is_ok()
    });
    nginx
}
