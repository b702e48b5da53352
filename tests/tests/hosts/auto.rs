//! `throttle run --auto`, and `throttle discover`.

use std::net::{TcpListener, TcpStream};

use throttle::api::protection::{Protection, Reason};
use throttle::demo::{Load, Outcome, Stream};
use throttle::kernel::Mode;
use throttle_tests::recipe::assert_sheds;
use throttle_tests::servers::{self, Postgres, WebHost};
use throttle_tests::{Host, PATIENCE, Process, SERVER4, Testbed, require, succeed, wait_until};

use crate::support::{PORT, serve, service_names, status};

fn ports(host: &Host) -> Vec<u16> {
    let services = status(host).admission.services;
    let mut ports: Vec<u16> = services.iter().map(|it| it.port).collect();
    ports.sort_unstable();
    ports
}

fn listen(host: &Host, address: &str) -> TcpListener {
    host.enter(|| TcpListener::bind(address).unwrap())
}

#[test]
fn ports_and_interfaces_are_followed_as_they_come_and_go() {
    let bed = Testbed::new();
    let _management = ["0.0.0.0:22", "0.0.0.0:7000"].map(|it| listen(&bed.server, it));
    let _daemon = bed
        .server
        .start_auto("management_ports = [7000]\n[metrics]");
    let server = serve(&bed.server, PORT);
    wait_until("the port", || ports(&bed.server) == [PORT]);
    let limit = format!("service.{}.limit", service_names(&bed.server)[0]);
    bed.server.throttle(&["set", &limit, "2"]);
    assert_sheds(&bed.client, (SERVER4, PORT), |it| it);

    bed.client.connect("cli1", &bed.server, "srv1");
    bed.client.ip("address add 198.18.1.2/24 dev cli1");
    bed.server.ip("address add 198.18.1.1/24 dev srv1");
    let modes = || {
        status(&bed.server)
            .interfaces
            .iter()
            .map(|it| it.mode)
            .collect::<Vec<_>>()
    };
    wait_until("the interface", || {
        modes() == [Mode::Admission, Mode::Tc, Mode::Tc]
    });
    assert_sheds(&bed.client, ([198, 18, 1, 1], PORT), |it| it);

    drop(server);
    bed.server.ip("link delete srv1");
    wait_until("both to go", || {
        ports(&bed.server).is_empty() && modes().len() == 2
    });
}

#[test]
fn a_config_adds_to_what_is_found_and_overrides_it() {
    let bed = Testbed::new();
    let _listeners = ["127.0.0.1:8001", "[::]:8002"].map(|it| listen(&bed.server, it));
    let config = "block = [\"127.0.0.0/8\"]
        [[service]]\nname = \"mine\"\nport = 8001
        [[service]]\nname = \"later\"\nport = 8003";
    let _daemon = bed.server.start_auto(config);
    assert_eq!(ports(&bed.server), [8001, 8002, 8003]);
    assert!(service_names(&bed.server).contains(&"mine".to_owned()));
    let loopback = ([127, 0, 0, 1], 8001).into();
    (bed.server
        .enter(|| TcpStream::connect_timeout(&loopback, PATIENCE)))
    .expect("loopback has no gate");

    bed.server.configure("interfaces = []");
    bed.server.throttle(&["reload"]);
    assert_eq!(ports(&bed.server), [8001, 8002]);
}

#[test]
fn a_proxy_is_protected_until_it_is_seen_to_feed_a_local_application() {
    let bed = Testbed::new();
    let _app = serve(&bed.server, 7123);
    let site = "server { listen 80; location / { proxy_pass http://127.0.0.1:7123; } }";
    let _nginx = servers::nginx(&bed.server, site, 80);
    let daemon = bed.server.start_auto("");
    assert_eq!(ports(&bed.server), [80, 7123]);

    let load = Load::new((SERVER4, 80), [Stream::new(100.0, 0.0..0.1)]);
    load.run(&bed.client).unwrap();
    wait_until("the proxy to be left alone", || {
        ports(&bed.server) == [7123] && daemon.log().contains("nginx-80 (a proxy in front of")
    });
}

#[test]
fn on_a_healthy_web_host_it_finds_the_application_and_refuses_nothing() {
    let bed = Testbed::new();
    let _servers = WebHost::start(&bed.server);
    let found = ["gunicorn-8000", "postgres-5432", "redis-server-6379"];
    let printed = bed.server.throttle(&["discover"]);
    for left_alone in ["nginx-80 (a proxy in front of gunicorn-8000)", "sshd-2222"] {
        assert!(printed.contains(left_alone), "{printed}");
    }
    let from_printed = bed.start(&printed);
    assert_eq!(service_names(&bed.server), found);
    from_printed.stop();

    let _daemon = bed.server.start_auto("");
    assert_eq!(service_names(&bed.server), found);
    let load = Load::new((SERVER4, 80), [Stream::new(10.0, 0.0..2.0)]);
    let load = load.timeout(PATIENCE).start(&bed.client).unwrap();
    let server = SERVER4.to_string();
    let mut redis = bed
        .client
        .command(require("redis-benchmark", "redis-tools"));
    succeed(redis.args(["-h", &server, "-n", "500", "-t", "set,get"]));
    let mut psql = bed.client.command(Postgres::program("psql"));
    succeed(psql.args([
        "-X",
        "-h",
        &server,
        "-U",
        "postgres",
        "-c",
        "select pg_sleep(0.2)",
    ]));
    let mut ssh = bed.client.command(require("ssh-keyscan", "openssh-client"));
    assert!(succeed(ssh.args(["-T30", "-ted25519", "-p2222", &server])).contains("ssh-ed25519"));

    let results = load.finish().unwrap();
    assert_eq!(
        results.count(Outcome::OK),
        results.records.len(),
        "{results}"
    );
    wait_until("gunicorn's requests to be counted", || {
        let services = status(&bed.server).admission.services;
        (services.iter()).any(|it| it.port == 8000 && it.admitted >= results.records.len() as u64)
    });
    wait_until("the databases to be called unrecognised", || {
        let services = status(&bed.server).admission.services;
        services.iter().all(|it| {
            let reason = it.protection.as_deref().and_then(Protection::reason);
            (reason == Some(Reason::UnrecognisedProtocol)) == (it.port != 8000)
        })
    });
    for service in status(&bed.server).admission.services {
        assert_eq!(
            service.refused.total() + service.deferred,
            0,
            "{}",
            service.name
        );
    }
}

#[test]
fn inside_tls_a_database_is_only_watched_and_a_web_server_is_timed_on_any_port() {
    const PORTS: [u16; 2] = [7443, 8443];
    let bed = Testbed::new();
    let (host, server) = (&bed.server, SERVER4.to_string());
    let certify = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=t \
                   -keyout key.pem -out cert.pem";
    let mut openssl = host.command(require("openssl", "openssl"));
    succeed(openssl.args(certify.split(' ')).current_dir(host.dir()));
    let site = "server { listen 7443 ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem; return 204; }";
    let _nginx = servers::nginx(host, site, PORTS[0]);
    let options = "--port 0 --tls-port 8443 --tls-cert-file cert.pem --tls-key-file key.pem \
                   --tls-auth-clients no --protected-mode no --logfile redis.log";
    let mut redis = host.command(require("redis-server", "redis-server"));
    let _redis = Process::spawn(redis.args(options.split(' ')).current_dir(host.dir()));
    servers::wait_for_listener(host, PORTS[1]);
    let _daemon = host.start_auto("");
    assert_eq!(ports(host), PORTS);

    for offer in ["--alpn", "--no-alpn"] {
        let mut curl = bed.client.command(require("curl", "curl"));
        succeed(curl.args(["-qsSk", offer, &format!("https://{server}:7443/")]));
    }
    let mut cli = bed.client.command(require("redis-cli", "redis-tools"));
    cli.args("--tls --insecure -p 8443 -r 5 -h".split(' '));
    assert!(succeed(cli.args([&server, "incr", "n"])).contains('5'));
    wait_until("only the web server's requests to be counted", || {
        let services = status(host).admission.services;
        let counts = PORTS.map(|port| {
            let service = services.iter().find(|it| it.port == port).unwrap();
            (service.admitted, service.connections.unknown)
        });
        counts == [(2, 0), (0, 1)]
    });
}
