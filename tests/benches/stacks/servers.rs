//! The servers, each with a known number of workers.

use std::path::PathBuf;

use throttle_tests::{Host, Process, repository, require, succeed};

pub const PORT: u16 = 8080;

pub struct Stack {
    pub name: &'static str,
    pub workers: u32,
    /// It needs a core, so two of it cannot be measured at once.
    pub computes: bool,
    pub start: fn(&Host) -> Vec<Process>,
}

pub const ALL: [Stack; 6] = [
    Stack {
        name: "gunicorn",
        workers: 4,
        computes: false,
        start: gunicorn,
    },
    Stack {
        name: "node",
        workers: 1,
        computes: true,
        start: node,
    },
    Stack {
        name: "go",
        workers: 1,
        computes: true,
        start: go,
    },
    Stack {
        name: "jvm",
        workers: 16,
        computes: false,
        start: jvm,
    },
    Stack {
        name: "php-fpm",
        workers: 8,
        computes: false,
        start: php,
    },
    Stack {
        name: "tokens",
        workers: 8,
        computes: false,
        start: tokens,
    },
];

fn source(name: &str) -> PathBuf {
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
    let program = host.dir().join("server");
    let mut build = host.command(require("go", "golang-go"));
    succeed(
        build
            .args(["build", "-o"])
            .arg(&program)
            .arg(source("server.go")),
    );
    vec![Process::spawn(&mut host.command(program))]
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
