//! Dry runs, reloads, restarts and crashes, and the responder's bounds.

use std::fs;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::Signal;
use throttle::kernel::cgroup;
use throttle_tests::site::Site;
use throttle_tests::{Host, binary, repository, require, succeed, wait_until};

use crate::support::{
    Held, LIMIT, assert_served, config, nginx_and_gunicorn, pool, refusal, release_marks, service,
};

#[test]
fn a_dry_run_only_counts_and_each_change_takes_hold() {
    let host = Host::new();
    let site = Site::new(&host);
    let _units = nginx_and_gunicorn(&site);
    let metrics = "[metrics]\nlisten = '127.0.0.1:9464'\n";
    let _daemon = host.start(&format!("dry_run = true\n{}{metrics}", config(&site)));
    let held = Held::new(&host, &site);
    wait_until("a refusal to be counted", || {
        assert_served(&host);
        service(&host).would_refuse.busy > 0
    });

    host.throttle(&["set", "dry_run", "false"]);
    refusal(&host, &[]);
    let status = host.throttle(&["status"]);
    assert!(status.contains(site.socket().to_str().unwrap()), "{status}");
    wait_until("the metrics to count it", || {
        let metrics = succeed(
            host.command("curl")
                .args(["-fsS", "http://127.0.0.1:9464/metrics"]),
        );
        let is_refusals =
            |it: &&str| it.starts_with("throttle_service_refused_total") && it.contains("busy");
        metrics
            .lines()
            .find(is_refusals)
            .is_some_and(|it| it.ends_with(" 1"))
    });

    host.write("busy.html", "<p>Back soon");
    host.configure(&format!("busy_page = 'busy.html'\n{}", config(&site)));
    host.throttle(&["reload"]);
    wait_until("the new page", || {
        refusal(&host, &["--header", "Accept: text/html"])
            .body
            .contains("Back soon")
    });

    host.configure("interfaces = ['lo']");
    host.throttle(&["reload"]);
    assert_served(&host);
    held.release(&site);
    assert_eq!(site.error_log(), "");
}

#[test]
fn a_daemon_that_hangs_dies_or_is_detached_refuses_nothing() {
    let host = Host::new();
    let site = Site::new(&host);
    let _units = nginx_and_gunicorn(&site);
    let daemon = host.start(&config(&site));
    let held = Held::new(&host, &site);
    refusal(&host, &[]);
    daemon.signal(Signal::SIGSTOP);
    sleep(Duration::from_secs(1));
    assert_served(&host);
    daemon.signal(Signal::SIGCONT);
    refusal(&host, &[]);
    daemon.crash();
    assert_served(&host);
    held.release(&site);

    // Nobody saw those two end, and they must not keep their slots.
    let mut daemon = host.start(&config(&site));
    let held = Held::new(&host, &site);
    refusal(&host, &[]);
    host.throttle(&["detach"]);
    assert!(daemon.wait_for_exit().success());
    assert_served(&host);
    held.release(&site);
    assert_eq!(site.error_log(), "");
}

#[test]
fn a_proxy_and_an_application_that_restart_are_found_again() {
    let host = Host::new();
    let site = Site::new(&host);
    let _daemon = host.start(&config(&site));
    for _ in 0..2 {
        let _units = nginx_and_gunicorn(&site);
        let held = Held::new(&host, &site);
        refusal(&host, &[]);
        held.release(&site);
    }
}

#[test]
fn a_request_whose_client_has_left_keeps_its_slot_until_the_work_is_done() {
    let host = Host::new();
    let site = Site::new(&host);
    let (_units, _daemon) = (nginx_and_gunicorn(&site), host.start(&config(&site)));
    drop(Held::new(&host, &site));
    refusal(&host, &[]);
    assert_eq!(pool(&host).in_flight, LIMIT as u64);
    release_marks(&site);
    wait_until("the slots to be free", || pool(&host).in_flight == 0);
    assert_served(&host);
}

#[test]
fn idle_connections_neither_exhaust_the_responder_nor_keep_others_out() {
    let host = Host::new();
    let site = Site::new(&host);
    let (_units, daemon) = (nginx_and_gunicorn(&site), host.start(&config(&site)));
    let _held = Held::new(&host, &site);
    let descriptors = || {
        fs::read_dir(format!("/proc/{}/fd", daemon.id()))
            .unwrap()
            .count()
    };
    let before = descriptors();

    let _idle: Vec<UnixStream> = host.enter(|| {
        let table = fs::read_to_string("/proc/thread-self/net/unix").unwrap();
        let name = table.lines().find_map(|it| it.split_once(" @")).unwrap().1;
        let address = SocketAddr::from_abstract_name(name).unwrap();
        (0..500)
            .map(|_| UnixStream::connect_addr(&address).unwrap())
            .collect()
    });
    // It comes after them all.
    refusal(&host, &[]);
    assert!(
        descriptors() < before + 300,
        "{before}, and then {}",
        descriptors()
    );
}

/// No systemd runs here, so this takes the unit's capabilities, and hides what its sandbox does.
#[test]
fn it_works_with_what_the_packaged_unit_leaves_it() {
    let host = Host::new();
    let site = Site::new(&host);
    let _units = (site.php_fpm(), site.nginx(&Site::recipe()));
    let unit = fs::read_to_string(repository().join("packaging/systemd/throttle.service")).unwrap();
    let allowed = unit
        .lines()
        .find_map(|it| it.strip_prefix("CapabilityBoundingSet="))
        .unwrap();
    let allowed = allowed
        .replace("CAP_", ",+")
        .replace(' ', "")
        .to_lowercase();
    host.mount_pins();
    host.configure(&config(&site).replace("app.sock", "php8.2-fpm.sock"));
    let mut sandbox = host.command(require("unshare", "util-linux"));
    sandbox.args(["--mount", "sh", "-ec"]).arg(format!(
        "mount -no remount,bind,ro {}; mount -nt tmpfs none {}/sockets; \
         exec setpriv --no-new-privs --bounding-set=-all{allowed} \"$0\" \"$@\"",
        cgroup::mount().unwrap().display(),
        host.dir().display(),
    ));
    let _daemon = host.start_command(sandbox.arg(binary()).args(host.run_command().get_args()));
    let held = Held::new(&host, &site);
    refusal(&host, &[]);
    held.release(&site);
}
