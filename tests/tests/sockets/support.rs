//! A visitor to the site, and what the daemon says of it.

use std::fs;
use std::process::{Command, Stdio};

use throttle::api::Status;
use throttle::api::admission::{Pool, Service};
use throttle::api::protection::{Protection, Reason};
use throttle_tests::site::{Site, Unit};
use throttle_tests::{Host, Process, require, succeed, wait_for, wait_until};

pub const LIMIT: usize = 2;

/// It names no interface, and needs none.
pub fn config(site: &Site) -> String {
    let socket = site.socket().display().to_string();
    format!("interfaces = []\n[[service]]\nname = 'site'\nsocket = '{socket}'\nlimit = {LIMIT}\n")
}

pub fn proxy_pass(site: &Site) -> String {
    let socket = site.socket();
    Site::recipe_with(&format!(
        "include proxy_params; proxy_pass http://unix:{};",
        socket.display()
    ))
}

pub fn nginx_and_gunicorn(site: &Site) -> [Unit; 2] {
    [site.nginx(&proxy_pass(site)), site.gunicorn("")]
}

pub fn status(host: &Host) -> Status {
    serde_json::from_value(host.status()).unwrap()
}

/// The one on a socket.
pub fn service(host: &Host) -> Service {
    wait_for("a service on a socket", || {
        (status(host).admission.services.into_iter()).find(|it| it.socket.is_some())
    })
}

pub fn pool(host: &Host) -> Pool {
    let name = service(host).pool;
    status(host).admission.pool(&name).unwrap().clone()
}

/// Calls `meanwhile` until `protection` has that reason.
#[track_caller]
pub fn wait_for_gap(host: &Host, reason: Reason, meanwhile: impl Fn()) -> Protection {
    wait_for(&format!("the reason {reason}"), || {
        meanwhile();
        let protection = service(host).protection?;
        (protection.reason() == Some(reason)).then(|| (*protection).clone())
    })
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    /// In lower case.
    pub head: String,
    pub body: String,
}

fn curl(host: &Host, path: &str) -> Command {
    let mut curl = host.command(require("curl", "curl"));
    curl.args([
        "--silent",
        "--show-error",
        "--insecure",
        "--include",
        "--max-time",
        "30",
    ]);
    curl.arg(format!("https://127.0.0.1{path}"))
        .current_dir(host.dir());
    curl
}

/// Over HTTP/2.
pub fn fetch(host: &Host, path: &str, flags: &[&str]) -> Reply {
    let text = succeed(curl(host, path).args(flags));
    let (head, body) = text.split_once("\r\n\r\n").unwrap();
    let status = head
        .strip_prefix("HTTP/2 ")
        .unwrap_or_else(|| panic!("{text}"));
    Reply {
        status: status[..3].parse().unwrap(),
        head: head.to_lowercase(),
        body: body.to_owned(),
    }
}

#[track_caller]
pub fn assert_served(host: &Host) {
    let reply = fetch(host, "/index.php", &[]);
    assert_eq!((reply.status, &*reply.body), (200, "ok"), "{reply:?}");
}

/// A daemon that a busy machine holds up admits for that while, so this may take several tries.
#[track_caller]
pub fn refusal(host: &Host, flags: &[&str]) -> Reply {
    let reply = wait_for("a refusal", || {
        Some(fetch(host, "/index.php", flags)).filter(|it| it.status != 200)
    });
    assert!(
        reply.status == 503 && reply.head.contains("\nretry-after: "),
        "{reply:?}"
    );
    reply
}

/// Visits until a request is judged: the first shows the daemon its proxy, and the next its path.
#[track_caller]
pub fn warm_up(host: &Host) {
    let judged = || {
        let service = service(host);
        service.admitted as i64 - service.socket.unwrap().kept_alive_requests as i64
    };
    let before = judged();
    wait_until("a request to be judged", || {
        // The first may be found open and counted, some time before it is reported as kept alive.
        let is_proxy_known = !service(host).socket.unwrap().clients.is_empty();
        fetch(host, "/index.php", &[]).status == 200 && is_proxy_known && judged() > before
    });
}

/// Requests that fill the limit.
pub struct Held(pub Vec<Process>);

impl Held {
    #[track_caller]
    pub fn new(host: &Host, site: &Site) -> Self {
        warm_up(host);
        let start = |_| {
            Process::spawn(
                curl(host, "/index.php?hold")
                    .arg("--fail")
                    .stdout(Stdio::null()),
            )
        };
        let held = Self((0..LIMIT).map(start).collect());
        wait_until("the application to hold them", || {
            site.marks().len() == LIMIT
        });
        held
    }

    /// Each must then be answered.
    #[track_caller]
    pub fn release(self, site: &Site) {
        release_marks(site);
        for mut request in self.0 {
            assert!(request.wait_for_exit().success());
        }
    }
}

pub fn release_marks(site: &Site) {
    site.marks()
        .iter()
        .for_each(|it| fs::remove_file(it).unwrap());
}
