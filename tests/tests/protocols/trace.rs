//! `run --trace` logs one client's way through the stages.

use throttle_tests::{CLIENT4, SERVER4, SERVER6, wait_until};

use crate::support::http::Connection;
use crate::support::nginx::{HTTP_PORT, Site};
use crate::support::{connect, service};

#[test]
fn each_stage_of_the_named_client_is_logged_and_none_of_another() {
    let site = Site::new();
    let (server, client) = (&site.bed.server, &site.bed.client);
    server.configure(&service(HTTP_PORT, "http", ""));
    let daemon = server.start_command(server.run_command().args(["--trace", &CLIENT4.to_string()]));
    let [_, port] = [SERVER6, SERVER4].map(|address| {
        let mut connection = Connection::new(connect(client, (address, HTTP_PORT)).unwrap());
        assert_eq!(connection.get("/empty"), 204);
        connection.0.get_ref().local_addr().unwrap().port()
    });
    wait_until("the trace", || {
        daemon.log().contains("read: the response ends")
    });
    let log = daemon.log();
    for step in [
        "follow: 35 new bytes",
        "read: a request begins",
        "judge: tenant 0",
        "act: admitted",
    ] {
        assert!(log.contains(&format!("port {port}: {step}")), "{step}");
        assert_eq!(log.matches(step).count(), 1, "{step}");
    }
}
