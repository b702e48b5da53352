//! `throttle run --auto`, and `throttle discover`.

use std::io::Write;
use std::net::{TcpListener, TcpStream};

use throttle::api::protection::State;
use throttle::demo::{Load, Outcome, Stream};
use throttle::kernel::Mode;
use throttle::policy::Why;
use throttle::policy::limits::MAX_SERVICES;
use throttle_tests::recipe::{assert_sheds, burst};
use throttle_tests::servers::{self, Postgres, WebHost};
use throttle_tests::{
    CLIENT4, Host, PATIENCE, Process, SERVER4, Testbed, require, succeed, wait_for, wait_until,
};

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

/// A request that its server never answers, so that every look sees its connections.
fn hold_request(bed: &Testbed, port: u16) -> TcpStream {
    let mut stream = (bed.client).enter(|| TcpStream::connect((SERVER4, port)).unwrap());
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    stream
}

#[test]
fn a_proxys_port_is_left_alone_only_while_what_it_serves_is_protected() {
    let bed = Testbed::new();
    let (host, app) = (&bed.server, listen(&bed.server, "127.0.0.1:8000"));
    let (_exporter, _remote) = (
        listen(host, "127.0.0.1:9113"),
        listen(&bed.client, "0.0.0.0:8000"),
    );
    let site = format!(
        "server {{ listen 80; location / {{ proxy_pass http://127.0.0.1:8000; }} }}
         server {{ listen 81; location / {{ proxy_pass http://{CLIENT4}:8000; }} }}"
    );
    let _nginx = servers::nginx(host, &site, 80);
    // Another process's connection, while the proxy has a client.
    let scrape = host.enter(|| TcpStream::connect("127.0.0.1:9113").unwrap());
    let silent = (bed.client).enter(|| TcpStream::connect((SERVER4, 80)).unwrap());
    let _daemon = host.start_auto("");
    assert_eq!(ports(host), [80, 81, 8000, 9113]);
    drop((scrape, silent));

    let request = hold_request(&bed, 80);
    wait_until("port 80 to be left alone", || {
        ports(host) == [81, 8000, 9113]
    });
    let said = host.throttle(&["status"]);
    assert!(
        said.contains("left alone: nginx-80 (a proxy in front of "),
        "{said}"
    );
    let remote = hold_request(&bed, 81);
    wait_until("both ports to be in doubt", || {
        ports(host) == [80, 81, 8000, 9113]
    });
    drop((request, remote, app));
}

#[test]
fn a_proxy_is_protected_again_when_its_application_is_not() {
    let bed = Testbed::new();
    let _app = listen(&bed.server, "127.0.0.1:8000");
    let site = "server { listen 80; location / { proxy_pass http://127.0.0.1:8000; } }";
    let _nginx = servers::nginx(&bed.server, site, 80);
    let _request = hold_request(&bed, 80);
    let _daemon = bed.server.start_auto("");
    wait_until("the proxy to be left alone", || {
        ports(&bed.server) == [8000]
    });
    bed.server.configure("management_ports = [8000]");
    bed.server.throttle(&["reload"]);
    wait_until("the proxy to be protected", || ports(&bed.server) == [80]);
    let [left] = &status(&bed.server).left_alone[..] else {
        panic!("not one port is left alone");
    };
    assert_eq!((left.port, left.reason), (8000, Why::Management));
}

#[test]
fn idle_ports_take_neither_a_busy_ones_place_nor_any_series() {
    const BUSY: u16 = 30_000;
    let bed = Testbed::new();
    let _server = serve(&bed.server, BUSY);
    let _daemon = bed
        .server
        .start_auto("[metrics]\nlisten = '127.0.0.1:9464'");
    burst(&bed.client, (SERVER4, BUSY), |it| it);
    let crowd = 10_000..10_050 + MAX_SERVICES as u16;
    let _idle: Vec<_> = (crowd
        .clone()
        .map(|it| listen(&bed.server, &format!("0.0.0.0:{it}"))))
    .collect();
    let is_left_out = |port| {
        status(&bed.server)
            .left_alone
            .iter()
            .any(|it| it.port == port)
    };
    wait_until("the last port to find no room", || {
        is_left_out(crowd.end - 1)
    });
    assert!(ports(&bed.server).contains(&BUSY));

    let mut curl = bed.server.command(require("curl", "curl"));
    let metrics = succeed(curl.args(["-qs", "--noproxy", "*", "http://127.0.0.1:9464/metrics"]));
    let named = metrics.lines().filter(|it| it.contains("pool=\""));
    assert!(
        named.clone().count() > 0 && named.clone().all(|it| it.contains("-30000\"")),
        "{metrics}"
    );

    let _request = hold_request(&bed, crowd.end - 1);
    wait_until("a port with a client to find room", || {
        !is_left_out(crowd.end - 1)
    });
}

#[test]
fn on_a_healthy_web_host_it_finds_the_application_and_refuses_nothing() {
    let bed = Testbed::new();
    let _servers = WebHost::start(&bed.server);
    let found = ["gunicorn-8000", "postgres-5432", "redis-server-6379"];
    let load = Load::new((SERVER4, 80), [Stream::new(15.0, 0.0..3.0)]);
    let load = load.timeout(PATIENCE).start(&bed.client).unwrap();
    let printed = wait_for("nginx to be seen at work", || {
        Some(bed.server.throttle(&["discover"])).filter(|it| it.contains("a proxy in front"))
    });
    load.finish().unwrap();
    for left_alone in ["nginx-80 (a proxy in front of gunicorn-8000)", "sshd-2222"] {
        assert!(printed.contains(left_alone), "{printed}");
    }
    let from_printed = bed.start(&printed);
    assert_eq!(service_names(&bed.server), found);
    from_printed.stop();

    let _daemon = bed.server.start_auto("");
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
    wait_until("the databases to be called watched", || {
        let services = status(&bed.server).admission.services;
        services.iter().all(|it| {
            let state = it.protection.as_ref().map(|it| it.state);
            (state == Some(State::Watched)) == [5432, 6379].contains(&it.port)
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
