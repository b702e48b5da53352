//! Real containers, and `throttle` in one.

use std::fs;
use std::net::IpAddr;

use throttle::demo::Outcome;
use throttle_tests::recipe::{assert_sheds, burst};
use throttle_tests::{
    Host, Podman, Process, Recipe, SERVER4, Testbed, binary, client4, repository, require, servers,
    succeed, wait_until,
};

use crate::support::{
    CONTAINER, POLICY, PORT, assert_judged_once, assert_protected, assert_unprotected,
    plug_in_container, refuses_a_burst, serve, service_names, status,
};

/// The least that `--auto` takes for a container: a veth, and a process with pids of its own.
fn contain(host: &Host, container: &Host) -> Process {
    plug_in_container(host, container);
    let mut unshare = container.command(require("unshare", "util-linux"));
    let script = "touch ready; exec sleep 600";
    unshare.args(["--pid", "--fork", "sh", "-c", script]);
    let init = Process::spawn(unshare.current_dir(container.dir()));
    wait_until("the container to start", || {
        container.dir().join("ready").exists()
    });
    init
}

fn wait_for_published_port(bed: &Testbed) {
    wait_until("gunicorn to start", || {
        burst(&bed.client, (SERVER4, 8080), |it| it).count(Outcome::OK) > 0
    });
}

#[test]
fn a_published_port_is_protected_by_the_recipe() {
    let bed = Testbed::new();
    let podman = Podman::on(&bed.server);
    podman.start_app("app", "--publish 8080:8000");
    wait_for_published_port(&bed);
    let _daemon = Recipe::titled("Docker").start(&bed.server);
    assert_sheds(&bed.client, (SERVER4, 8080), |it| it);
}

#[test]
fn auto_protects_a_container_from_clients_other_containers_and_the_host() {
    let bed = Testbed::new();
    let _daemon = bed.server.start_auto("");
    let podman = Podman::on(&bed.server);
    podman.start_app("app", "--publish 8080:8000");
    let neighbour = podman.start("job", "", "/bin/sleep infinity");
    wait_until("the container", || {
        service_names(&bed.server) == ["app-8000"]
    });
    wait_for_published_port(&bed);
    bed.server.throttle(&["set", "service.app-8000.limit", "2"]);

    let app: IpAddr = podman
        .inspect("app", "NetworkSettings.IPAddress")
        .parse()
        .unwrap();
    assert_sheds(&bed.client, (SERVER4, 8080), |it| it);
    assert_sheds(&neighbour, (app, 8000), |it| it);
    assert_sheds(&bed.server, (app, 8000), |it| it);

    succeed(&mut podman.command("kill app"));
    wait_until("the container to be forgotten", || {
        let status = status(&bed.server);
        status.admission.services.is_empty()
            && !status.interfaces.iter().any(|it| it.name == "app/eth0")
    });
}

#[test]
fn auto_knows_the_hosts_proxy_by_the_address_that_a_container_sees() {
    let (bed, container) = (Testbed::new(), Host::new());
    let _init = contain(&bed.server, &container);
    let _app = Recipe::serve(&container);
    let site = Recipe::titled("nginx on the same host").block("nginx");
    let site = site.replace("127.0.0.1", &CONTAINER.to_string());
    let _nginx = servers::nginx(&bed.server, &site, 80);
    let _daemon = bed.server.start_auto("");
    wait_until("the proxy to be listed", || {
        burst(&bed.client, (SERVER4, 80), |it| it);
        (bed.server.throttle(&["explain", "198.18.1.1"])).contains("it is a listed proxy")
    });

    let [name] = &service_names(&bed.server)[..] else {
        panic!("the proxy is protected too");
    };
    (bed.server).configure("proxies = [\"198.18.1.1\"]");
    bed.server.throttle(&["reload"]);
    (bed.server).throttle(&["set", &format!("service.{name}.limit"), "2"]);
    assert_sheds(&bed.client, (SERVER4, 80), |it| it.sources([client4(7, 1)]));
    let explanation = bed.server.throttle(&["explain", "198.19.7.1"]);
    assert!(explanation.contains("It was last refused"), "{explanation}");
}

/// It crosses the programs on the host's interface, and then those in the container.
#[test]
fn a_request_routed_to_a_containers_own_address_is_judged_once() {
    let (bed, container) = (Testbed::new(), Host::new());
    let _init = contain(&bed.server, &container);
    bed.server.sysctl("net.ipv4.ip_forward", "1");
    (bed.client).ip(&format!("route add {CONTAINER} via {SERVER4}"));
    let _server = serve(&container, PORT);
    let _daemon = bed.server.start_auto("");
    let limit = format!("service.{}.limit", service_names(&bed.server)[0]);
    bed.server.throttle(&["set", &limit, "2"]);
    assert_judged_once(&bed, (CONTAINER, PORT));
}

#[test]
fn a_container_that_cannot_be_entered_brings_a_warning() {
    let (host, container) = (Host::new(), Host::new());
    let _init = contain(&host, &container);
    host.mount_pins();
    host.configure("interfaces = []");
    let mut command = host.command(require("setpriv", "util-linux"));
    command.args(["--bounding-set=-sys_admin", "--inh-caps=-all"]);
    command.arg(binary()).args(host.run_command().get_args());
    let _daemon = host.start_command(command.arg("--auto"));
    wait_until("a warning", || {
        (status(&host).warnings.iter()).any(|it| it.contains("takes CAP_SYS_ADMIN"))
    });
}

/// Also runs on Linux 6.1, where they are filters, which can be removed only from inside.
#[test]
fn programs_inside_a_container_go_with_the_daemon() {
    let (host, container) = (Host::new(), Host::new());
    let _init = contain(&host, &container);
    let _server = serve(&container, PORT);
    let daemon = host.start_auto(POLICY);
    wait_until("a refusal", || refuses_a_burst(&host, (CONTAINER, PORT)));
    daemon.stop();
    assert!(!refuses_a_burst(&host, (CONTAINER, PORT)));
}

#[test]
fn the_image_builds_and_protects_its_host() {
    let bed = Testbed::new();
    let (host, podman) = (&bed.server, Podman::on(&bed.server));
    let (context, architecture) = (host.dir().join("context"), std::env::consts::ARCH);
    fs::create_dir_all(context.join("target/package")).unwrap();
    fs::copy(
        binary(),
        context.join(format!("target/package/throttle-{architecture}")),
    )
    .unwrap();
    // The checkout may lie in a folder that Podman's namespace covers.
    fs::copy(
        repository().join("packaging/container/Dockerfile"),
        context.join("Dockerfile"),
    )
    .unwrap();
    let build = format!("build --build-arg=ARCH={architecture} --tag=throttle");
    succeed(podman.command(&build).arg(context));

    host.configure(POLICY);
    fs::create_dir(host.run_dir()).unwrap();
    // Podman allows `--pid=host` only to a container that has a cgroup.
    let mut run = podman.command(&format!(
        "run --network=host --cap-add=NET_ADMIN,SYS_ADMIN,SYS_PTRACE
         --volume={}:/run/throttle --volume={}:/etc/throttle/throttle.toml:ro --name=throttle throttle",
        host.run_dir().display(),
        host.config_path().display()
    ));
    let (_server, mut daemon) = (serve(host, PORT), host.start_command(&mut run));
    assert_protected(&bed);
    succeed(&mut podman.command("stop throttle"));
    assert!(daemon.wait_for_exit().success());
    assert_unprotected(&bed);
}
