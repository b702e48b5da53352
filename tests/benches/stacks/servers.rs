//! The servers.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

use nix::sched::sched_getcpu;
use throttle_tests::{Host, Process, repository, require, succeed};

pub const PORT: u16 = 8080;

pub enum Work {
    /// Every request takes the same time, so the capacity is the workers over that.
    Even { workers: u32 },
    /// The routes of [`crate::routes`], computed on one core. A closed loop measures the capacity.
    Uneven,
}

pub struct Stack {
    pub name: &'static str,
    pub work: Work,
    /// It needs a core, so two of it cannot be measured at once.
    pub computes: bool,
    pub start: fn(&Host) -> Vec<Process>,
}

pub const ALL: [Stack; 9] = [
    Stack {
        name: "gunicorn",
        work: Work::Even { workers: 4 },
        computes: false,
        start: gunicorn,
    },
    Stack {
        name: "node",
        work: Work::Even { workers: 1 },
        computes: true,
        start: node,
    },
    Stack {
        name: "go",
        work: Work::Even { workers: 1 },
        computes: true,
        start: go,
    },
    Stack {
        name: "jvm",
        work: Work::Even { workers: 16 },
        computes: false,
        start: jvm,
    },
    Stack {
        name: "php-fpm",
        work: Work::Even { workers: 8 },
        computes: false,
        start: php,
    },
    Stack {
        name: "tokens",
        work: Work::Even { workers: 8 },
        computes: false,
        start: tokens,
    },
    Stack {
        name: "django",
        work: Work::Uneven,
        computes: true,
        start: django,
    },
    Stack {
        name: "express",
        work: Work::Uneven,
        computes: true,
        start: express,
    },
    Stack {
        name: "tomcat",
        work: Work::Uneven,
        computes: true,
        start: tomcat,
    },
];

pub fn source(name: &str) -> PathBuf {
    repository().join("tests/benches/stacks/servers").join(name)
}

fn gunicorn(host: &Host) -> Vec<Process> {
    let mut command = host.command(require("gunicorn", "gunicorn"));
    command.env("PYTHONDONTWRITEBYTECODE", "1");
    command.args([
        "--workers=4",
        "--bind=:8080",
        "--log-level=critical",
        "--pythonpath",
    ]);
    vec![Process::spawn(command.arg(source("")).arg("wsgi:app"))]
}

fn node(host: &Host) -> Vec<Process> {
    let mut command = host.command(require("node", "nodejs"));
    vec![Process::spawn(command.arg(source("server.js")))]
}

fn go(host: &Host) -> Vec<Process> {
    vec![Process::spawn(
        &mut host.command(build_go(host, "server.go")),
    )]
}

pub fn build_go(host: &Host, name: &str) -> PathBuf {
    let program = host.dir().join("server");
    let mut build = host.command(require("go", "golang-go"));
    succeed(build.args(["build", "-o"]).arg(&program).arg(source(name)));
    program
}

fn jvm(host: &Host) -> Vec<Process> {
    let mut command = host.command(require("java", "default-jdk-headless"));
    vec![Process::spawn(command.arg(source("Server.java")))]
}

/// Eight children, 50 ms a request, behind nginx.
fn php(host: &Host) -> Vec<Process> {
    let script = host.write("index.php", "<?php usleep(50000); echo 'ok';");
    let pool = host.write(
        "fpm.conf",
        "[global]\nerror_log = /dev/null\n[www]\nlisten = 127.0.0.1:9000\nlisten.backlog = 4096\n\
         pm = static\npm.max_children = 8\n",
    );
    let site = host.write(
        "nginx.conf",
        format!(
            "daemon off; master_process off; pid nginx.pid; error_log stderr crit;
            worker_rlimit_nofile 16384;
            events {{ worker_connections 8192; }}
            http {{
                access_log off;
                server {{
                    listen {PORT} backlog=4096;
                    location / {{
                        fastcgi_pass 127.0.0.1:9000;
                        fastcgi_param REQUEST_METHOD $request_method;
                        fastcgi_param SCRIPT_FILENAME {};
                    }}
                }}
            }}",
            script.display()
        ),
    );
    let mut fpm = host.command(require("php-fpm8.2", "php-fpm"));
    fpm.args(["--nodaemonize", "--allow-to-run-as-root", "--fpm-config"]);
    let mut nginx = host.command(require("nginx", "nginx-light"));
    vec![
        Process::spawn(fpm.arg(pool)),
        Process::spawn(nginx.arg("-p").arg(host.dir()).arg("-c").arg(site)),
    ]
}

fn tokens(host: &Host) -> Vec<Process> {
    let mut command = host.command(require("python3", "python3"));
    vec![Process::spawn(command.arg(source("tokens.py")))]
}

/// Leaves the other cores to the load and the daemon.
fn on_one_core(host: &Host, program: impl AsRef<OsStr>) -> Command {
    let mut command = host.command(require("taskset", "util-linux"));
    let core = sched_getcpu().unwrap().to_string();
    command.args(["--cpu-list", &core]).arg(program);
    command
}

/// Under gunicorn, with three sync workers.
fn django(host: &Host) -> Vec<Process> {
    require("/usr/lib/python3/dist-packages/django", "python3-django");
    let mut command = on_one_core(host, require("/usr/bin/gunicorn", "gunicorn"));
    command.env("PYTHONDONTWRITEBYTECODE", "1");
    command.args([
        "--workers=3",
        "--bind=:8080",
        "--log-level=critical",
        "--pythonpath",
    ]);
    vec![Process::spawn(
        command.arg(source("")).arg("django_site:app"),
    )]
}

fn express(host: &Host) -> Vec<Process> {
    let library = require("/usr/share/nodejs/express", "node-express");
    let mut command = on_one_core(host, require("node", "nodejs"));
    command.env("NODE_PATH", library.parent().unwrap());
    command.env("NODE_ENV", "production");
    vec![Process::spawn(command.arg(source("express_site.js")))]
}

fn tomcat(host: &Host) -> Vec<Process> {
    let jars = [
        require(
            "/usr/share/java/tomcat10-embed-core.jar",
            "libtomcat10-embed-java",
        ),
        require(
            "/usr/share/java/tomcat10-annotations-api.jar",
            "libtomcat10-java",
        ),
    ];
    let mut command = on_one_core(host, require("java", "default-jdk-headless"));
    command.env("CLASSPATH", std::env::join_paths(jars).unwrap());
    command.current_dir(host.dir());
    vec![Process::spawn(command.arg(source("TomcatSite.java")))]
}
