//! Stock servers and proxies, on a [`Host`].

use std::fs;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use nix::unistd::User;
use throttle::kernel::sockets::{self, State};

use crate::{Host, Process, require, succeed, wait_until};

/// Sleeps for as many milliseconds as the query says, or for 100.
pub const WSGI_APP: &str = r#"
import time
def application(environ, start_response):
    time.sleep(int(environ["QUERY_STRING"] or 100) / 1000)
    start_response("200 OK", [("Content-Length", "2")])
    return [b"ok"]
"#;

/// Sends nothing, so that the server has still never had a connection.
#[track_caller]
pub fn wait_for_listener(host: &Host, port: u16) {
    wait_until(&format!("port {port} to open"), || {
        let thread = || format!("/proc/{}", nix::unistd::gettid());
        let sockets = host.enter(|| sockets::tcp(Path::new(&thread())).unwrap());
        (sockets.iter()).any(|it| it.state == State::Listening && it.local.port() == port)
    });
}

#[track_caller]
pub fn start(host: &Host, command: &mut Command, port: u16) -> Process {
    let process = Process::spawn(command.current_dir(host.dir()).stdout(Stdio::null()));
    wait_for_listener(host, port);
    process
}

/// `http` goes inside the block of that name.
pub fn nginx(host: &Host, http: &str, port: u16) -> Process {
    let config = format!(
        "daemon off; pid nginx.pid; events {{ worker_connections 4096; }} http {{ access_log off; {http} }}"
    );
    let mut nginx = host.command(require("nginx", "nginx-light"));
    nginx.args(["-e", "stderr", "-p"]).arg(host.dir());
    start(
        host,
        nginx.arg("-c").arg(host.write("nginx.conf", config)),
        port,
    )
}

/// `proxy` is the body of a `listen` section.
pub fn haproxy(host: &Host, proxy: &str, port: u16) -> Process {
    let timeouts = ["connect", "check", "client", "server"].map(|it| format!("timeout {it} 30s\n"));
    let config = format!(
        "global\nmaxconn 500\nlisten site\nbind :{port}\n{}{proxy}\n",
        timeouts.concat()
    );
    let mut haproxy = host.command(require("haproxy", "haproxy"));
    start(
        host,
        haproxy.arg("-f").arg(host.write("haproxy.cfg", config)),
        port,
    )
}

pub fn caddy(host: &Host, site: &str, port: u16) -> Process {
    let config = format!("{{\nadmin off\nlog {{\nlevel ERROR\n}}\n}}\n:{port} {{\n{site}\n}}\n");
    host.write("Caddyfile", config);
    let mut caddy = host.command(require("caddy", "caddy"));
    start(
        host,
        caddy.arg("run").env_clear().env("HOME", host.dir()),
        port,
    )
}

/// Serves [`WSGI_APP`] on loopback.
pub fn gunicorn(host: &Host, workers: usize, port: u16) -> Process {
    host.write("app.py", WSGI_APP);
    let mut gunicorn = host.command(require("/usr/bin/gunicorn", "gunicorn"));
    gunicorn.args([
        format!("--workers={workers}"),
        format!("--bind=127.0.0.1:{port}"),
    ]);
    start(host, gunicorn.args(["--log-level=error", "app"]), port)
}

pub fn redis(host: &Host) -> Process {
    let mut redis = host.command(require("redis-server", "redis-server"));
    redis.args(["--protected-mode", "no", "--enable-debug-command", "yes"]);
    start(host, &mut redis, 6379)
}

/// Nobody can log in to it.
pub fn sshd(host: &Host, port: u16) -> Process {
    let key = host.dir().join("ssh_key");
    let mut keygen = Command::new(require("ssh-keygen", "openssh-client"));
    succeed(
        keygen
            .args(["-q", "-t", "ed25519", "-N", "", "-f"])
            .arg(&key),
    );
    let config = format!(
        "Port {port}\nHostKey {}\nDenyUsers *\nPidFile none\n",
        key.display()
    );
    // It insists on a folder in /run, which it gets in a mount namespace of its own.
    let mut sshd = host.command(require("unshare", "util-linux"));
    sshd.args(["--mount", "sh", "-ec"])
        .arg("mount -nt tmpfs -o mode=755 run /run; mkdir /run/sshd; exec \"$0\" -Df \"$1\"")
        .args([
            require("sshd", "openssh-server"),
            host.write("sshd_config", config),
        ]);
    start(host, &mut sshd, port)
}

/// A cluster that trusts everyone. Dropping it is an immediate shutdown, which, unlike a kill,
/// ends its children and frees its shared memory.
pub struct Postgres(Process);

impl Postgres {
    pub fn start(host: &Host) -> Self {
        let user = User::from_name("nobody").unwrap().unwrap();
        let data = host.dir().join("postgres");
        fs::create_dir(&data).unwrap();
        chown(&data, Some(user.uid.as_raw()), None).unwrap();
        // It refuses to run as root, and root can be dropped only after entering the namespace.
        let unprivileged = |program: &str| {
            let mut command = host.command(require("setpriv", "util-linux"));
            command.arg(format!("--reuid={}", user.uid));
            command
                .args(["--pdeathsig=QUIT", "--"])
                .arg(Self::program(program));
            command.arg("-D").arg(&data).current_dir(&data);
            command
        };
        succeed(unprivileged("initdb").args(["--no-sync", "--no-locale", "--username=postgres"]));
        fs::write(data.join("pg_hba.conf"), "host all all all trust\n").unwrap();
        let mut server = unprivileged("postgres");
        server.args(["-i", "-F", "-k", ""]).stderr(Stdio::null());
        let server = Self(Process::spawn(&mut server));
        wait_until("PostgreSQL to start", || {
            let mut ready = host.command(Self::program("pg_isready"));
            ready
                .args(["-q", "-h", "127.0.0.1"])
                .status()
                .unwrap()
                .success()
        });
        server
    }

    /// One of the newest version's, such as `psql`.
    pub fn program(name: &str) -> PathBuf {
        let versions = fs::read_dir(require("/usr/lib/postgresql", "postgresql")).unwrap();
        let newest = versions.map(|it| it.unwrap().path()).max().unwrap();
        newest.join("bin").join(name)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.0.signal(Signal::SIGQUIT);
        self.0.wait_for_exit();
    }
}

/// What a small site runs: nginx on port 80 before gunicorn, with its databases and sshd.
pub struct WebHost(#[expect(dead_code, reason = "held until dropped")] ([Process; 4], Postgres));

impl WebHost {
    pub const WORKERS: usize = 4;

    pub fn start(host: &Host) -> Self {
        let site = crate::Recipe::titled("nginx on the same host").block("nginx");
        let servers = [
            nginx(host, &site, 80),
            gunicorn(host, Self::WORKERS, 8000),
            redis(host),
            sshd(host, 2222),
        ];
        Self((servers, Postgres::start(host)))
    }
}
