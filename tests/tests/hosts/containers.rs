//! Real containers, and `throttle` in one.

use std::fs;
use std::net::IpAddr;

use throttle::demo::Outcome;
use throttle_tests::recipe::{assert_sheds, burst};
use throttle_tests::{Podman, Recipe, SERVER4, Testbed, binary, repository, succeed, wait_until};

use crate::support::{
    POLICY, PORT, assert_protected, assert_unprotected, serve, service_names, status,
};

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
    let mut run = podman.command(&format!(
        "run --network=host --pid=host --cap-add=NET_ADMIN,SYS_ADMIN,SYS_PTRACE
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
