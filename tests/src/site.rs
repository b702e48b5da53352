//! The ordinary web site: a proxy before an application on a Unix socket. Each runs in a cgroup of
//! its own and as `www-data`, from Debian's own config files with their paths moved.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::{chown, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

use nix::unistd::User;
use throttle::kernel::sockets::{self, Which};

use crate::servers::wait_for_listener;
use crate::{Cgroup, Host, Process, Recipe, require, succeed, wait_until};

pub const RECIPE: &str = "An ordinary web site";

/// Each sleeps for the query's milliseconds. With `hold` it leaves a mark in the folder `held`,
/// and waits until that is gone.
const PHP: &str = r#"<?php
if ($_SERVER["QUERY_STRING"] == "hold") {
    $mark = tempnam(__DIR__ . "/../held", "");
    for (; file_exists($mark); clearstatcache()) usleep(10000);
}
usleep(1000 * (int) $_SERVER["QUERY_STRING"]);
echo "ok";
"#;
const WSGI: &str = r#"
import os, tempfile, time
def application(environ, start_response):
    query = environ["QUERY_STRING"]
    if query == "hold":
        mark = tempfile.mkstemp(dir="held")[1]
        while os.path.exists(mark):
            time.sleep(0.01)
    elif query:
        time.sleep(int(query) / 1000)
    start_response("200 OK", [("Content-Length", "2")])
    return [b"ok"]
"#;

/// A server and its cgroup, as systemd would run it.
pub struct Unit {
    _process: Process,
    pub cgroup: Cgroup,
}

/// The folders of a site on a host: `html`, `run`'s sockets, and the proxy's `error.log`.
pub struct Site<'a>(&'a Host);

impl<'a> Site<'a> {
    /// As many as Debian gives PHP-FPM.
    pub const WORKERS: usize = 5;

    pub fn new(host: &'a Host) -> Self {
        let user = User::from_name("www-data").unwrap().unwrap();
        for name in ["html", "held", "sockets"] {
            fs::create_dir(host.dir().join(name)).unwrap();
            chown(host.dir().join(name), Some(user.uid.as_raw()), None).unwrap();
        }
        host.write("html/index.php", PHP);
        host.write("html/style.css", "p{}");
        host.write("app.py", WSGI);
        let mut openssl = Command::new(require("openssl", "openssl"));
        openssl.args("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes".split(' '));
        openssl.args("-subj /CN=site -keyout site.key -out site.pem".split(' '));
        succeed(openssl.current_dir(host.dir()));
        Self(host)
    }

    /// `text`, with the paths of a Debian host moved here.
    pub fn adapt(&self, text: &str) -> String {
        let dir = self.0.dir().display();
        let moves = [
            ("/run/php/", "sockets/"),
            ("/var/www/html", "html"),
            ("/etc/ssl/private/", ""),
        ];
        (moves.iter()).fold(text.to_owned(), |text, (from, to)| {
            text.replace(from, &format!("{dir}/{to}"))
        })
    }

    /// Of the Python servers.
    pub fn socket(&self) -> PathBuf {
        self.0.dir().join("sockets/app.sock")
    }

    /// One for each request that the application is holding.
    pub fn marks(&self) -> Vec<PathBuf> {
        let marks = fs::read_dir(self.0.dir().join("held")).unwrap();
        marks.map(|it| it.unwrap().path()).collect()
    }

    /// Without the notices of its start, which Apache writes at any level.
    pub fn error_log(&self) -> String {
        let log = fs::read_to_string(self.0.dir().join("error.log")).unwrap();
        (log.split_inclusive('\n')
            .filter(|it| !it.contains(":notice]")))
        .collect()
    }

    /// Debian's pool, with all its children started, and Debian's link to its socket.
    pub fn php_fpm(&self) -> Unit {
        let pool = self.debian("/etc/php/8.2/fpm/pool.d/www.conf", "php-fpm");
        let config = format!("[global]\nerror_log = /dev/null\n{pool}\npm = static\n");
        let socket = self.0.dir().join("sockets/php8.2-fpm.sock");
        symlink(&socket, socket.with_file_name("php-fpm.sock")).unwrap();
        let config = self.0.write("fpm.conf", config);
        let unit = self.start(
            &require("php-fpm8.2", "php-fpm"),
            ["-Fy".as_ref(), config.as_os_str()],
        );
        self.wait_for_socket(&socket);
        unit
    }

    /// It names its socket from its working directory, as tutorials have it.
    pub fn gunicorn(&self, more: &str) -> Unit {
        let flags = format!(
            "--workers={} --bind=unix:sockets/app.sock --umask=007 --user=www-data --group=www-data \
             --log-level=error {more} app",
            Self::WORKERS
        );
        let unit = self.start(
            &require("/usr/bin/gunicorn", "gunicorn"),
            flags.split_whitespace(),
        );
        self.wait_for_socket(&self.socket());
        unit
    }

    pub fn uwsgi(&self) -> Unit {
        require(
            "/usr/lib/uwsgi/plugins/python3_plugin.so",
            "uwsgi-plugin-python3",
        );
        let defaults = require("/usr/share/uwsgi/conf/default.ini", "uwsgi");
        let defaults = fs::read_to_string(defaults).unwrap();
        let kept = defaults.lines().filter(|it| !it.contains("/run/uwsgi"));
        let config = format!(
            "{}\nplugins = python3\nmodule = app\nworkers = {}\nlogto = /dev/null\nsocket = {}\n",
            kept.collect::<Vec<_>>().join("\n"),
            Self::WORKERS,
            self.socket().display()
        );
        let unit = self.start(
            &require("/usr/bin/uwsgi", "uwsgi"),
            [self.0.write("uwsgi.ini", config)],
        );
        self.wait_for_socket(&self.socket());
        unit
    }

    /// The manual's `server` block, for PHP-FPM.
    pub fn recipe() -> String {
        Recipe::titled(RECIPE).block("nginx")
    }

    /// The same, with other `directives` for the application's requests.
    pub fn recipe_with(directives: &str) -> String {
        let recipe = Self::recipe();
        let (start, rest) = recipe.split_once("include snippets/").unwrap();
        format!("{start}{directives}{}", &rest[rest.find('}').unwrap()..])
    }

    /// `http` goes inside the block of that name.
    pub fn nginx(&self, http: &str) -> Unit {
        for name in ["snippets", "fastcgi.conf", "proxy_params", "uwsgi_params"] {
            // It is there already if nginx has run before.
            symlink(Path::new("/etc/nginx").join(name), self.0.dir().join(name)).ok();
        }
        let config = format!(
            "daemon off; user www-data; pid nginx.pid; error_log error.log; worker_rlimit_nofile 16384;
             events {{ worker_connections 8192; }}
             http {{ access_log off; client_max_body_size 8m; client_body_temp_path bodies; {} }}",
            self.adapt(http)
        );
        let config = self.0.write("nginx.conf", config);
        let flags = [
            "-e",
            "stderr",
            "-p",
            self.0.dir().to_str().unwrap(),
            "-c",
            config.to_str().unwrap(),
        ];
        let unit = self.start(&require("nginx", "nginx-light"), flags);
        wait_for_listener(self.0, 443);
        unit
    }

    /// With HTTPS on port 443.
    pub fn caddy(&self, directives: &str) -> Unit {
        let config = format!(
            "{{\nadmin off\nauto_https off\nlog {{\nlevel ERROR\noutput file error.log\n}}\n}}\n\
             :443 {{\ntls site.pem site.key\n{}\n}}\n",
            self.adapt(directives)
        );
        self.0.write("Caddyfile", config);
        self.0.write("error.log", "");
        let unit = self.start(&require("caddy", "caddy"), ["run"]);
        wait_for_listener(self.0, 443);
        unit
    }

    /// As after `a2enmod ssl http2 proxy_fcgi` and `a2enconf php8.2-fpm`.
    pub fn apache(&self) -> Unit {
        let modules = "mpm_event authz_core mime setenvif socache_shmcb ssl http2 proxy proxy_fcgi";
        let modules = modules
            .split(' ')
            .map(|it| format!("Include /etc/apache2/mods-available/{it}.load"));
        let dir = self.0.dir().display();
        let config = format!(
            "{}\nServerRoot {dir}\nDefaultRuntimeDir {dir}\nPidFile apache.pid\nServerName site\n\
             User www-data\nGroup www-data\nErrorLog error.log\nLogLevel error\nTypesConfig /dev/null\n\
             DocumentRoot {dir}/html\nListen 443\nProtocols h2 http/1.1\n\
             SSLEngine on\nSSLCertificateFile site.pem\nSSLCertificateKeyFile site.key\n{}",
            modules.collect::<Vec<_>>().join("\n"),
            self.debian("/etc/apache2/conf-available/php8.2-fpm.conf", "php-fpm")
        );
        let config = self.0.write("apache2.conf", config);
        let flags = ["-DFOREGROUND", "-f", config.to_str().unwrap()];
        let unit = self.start(&require("apache2", "apache2"), flags);
        wait_for_listener(self.0, 443);
        unit
    }

    pub fn start(&self, program: &Path, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Unit {
        static UNITS: AtomicUsize = AtomicUsize::new(0);
        let cgroup = Cgroup::new(format!("unit-{}", UNITS.fetch_add(1, Ordering::Relaxed)));
        let mut command = cgroup.command(self.0, program);
        command.args(args).env_clear().env("HOME", self.0.dir());
        command.current_dir(self.0.dir()).stdout(Stdio::null());
        Unit {
            _process: Process::spawn(&mut command),
            cgroup,
        }
    }

    fn debian(&self, file: &str, package: &str) -> String {
        self.adapt(&fs::read_to_string(require(file, package)).unwrap())
    }

    fn wait_for_socket(&self, path: &Path) {
        wait_until("the application to listen", || {
            let listeners = self.0.enter(|| sockets::unix(Which::Listeners).unwrap());
            (listeners.into_iter().filter_map(|it| it.file)).any(|it| path.ends_with(it.path))
        });
    }
}
