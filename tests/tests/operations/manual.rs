//! The commands in the manual, run in the order in which a reader meets them.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use throttle_tests::{Daemon, Host, binary, repository, require, stderr, succeed};

fn page(name: &str) -> String {
    fs::read_to_string(repository().join("docs").join(name)).unwrap()
}

/// The README and every page, by name.
fn all_pages() -> Vec<(String, String)> {
    let docs = fs::read_dir(repository().join("docs")).unwrap();
    let names = docs.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    (names.chain(["../README.md".to_owned()]))
        .filter(|name| Path::new(name).extension().is_some_and(|it| it == "md"))
        .map(|name| (name.clone(), page(&name)))
        .collect()
}

/// The language and the text of each fenced block.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.map(|block| block.split_once('\n').unwrap())
}

/// A host with an `eth0`, where the manual's paths lead into a scratch directory.
struct Reader {
    host: Host,
    daemon: Option<Daemon>,
    commands_run: usize,
}

impl Reader {
    fn new() -> Self {
        let host = Host::new();
        host.ip("link add eth0 up type veth peer name peer0\nlink set peer0 up");
        symlink(binary(), host.dir().join("throttle")).unwrap();
        Self {
            host,
            daemon: None,
            commands_run: 0,
        }
    }

    /// Saves each `toml` block as the config, and runs each line of each `sh` block.
    fn follow(&mut self, page: &str) {
        for block in blocks(page) {
            match block {
                ("toml", config) => self.host.configure(config),
                ("sh", commands) => commands.lines().for_each(|line| self.run(line)),
                _ => {}
            }
        }
    }

    fn run(&mut self, line: &str) {
        let mut shell = self.shell(line);
        if line.starts_with("throttle run") {
            if let Some(earlier) = self.daemon.take() {
                earlier.stop();
            }
            self.daemon = Some(self.host.start_command(&mut shell));
        } else {
            succeed(&mut shell);
        }
        self.commands_run += 1;
    }

    fn shell(&self, line: &str) -> Command {
        let host = &self.host;
        let line = line
            .replace(
                "/etc/throttle/throttle.toml",
                host.config_path().to_str().unwrap(),
            )
            .replace("/run/throttle", host.run_dir().to_str().unwrap());
        let path = format!("{}:{}", host.dir().display(), env::var("PATH").unwrap());
        let mut shell = host.command("sh");
        shell.env("PATH", path).env_remove("SSH_CONNECTION");
        shell.env("THROTTLE_RUN_DIR", host.run_dir());
        shell.env("THROTTLE_STATE_DIR", host.state_dir());
        shell.args(["-c", &format!("exec {line}")]);
        shell
    }
}

#[test]
fn the_operations_guide_works_from_top_to_bottom() {
    let mut reader = Reader::new();
    reader.follow(&page("operations.md"));
    assert!(reader.commands_run > 15);
}

#[test]
fn the_api_reference_works_and_names_every_route() {
    require("curl", "curl");
    let reference = page("api.md");
    let mut reader = Reader::new();
    reader.run("throttle run --interface eth0 --protect 8080/http");
    reader.follow(&reference);
    assert!(reader.commands_run > 3);

    let router = repository().join("throttle-user/src/daemon/server/routes.rs");
    let router = fs::read_to_string(router).unwrap();
    for route in router.split('"').filter(|text| text.starts_with("/v1/")) {
        assert!(reference.contains(route), "docs/api.md lacks {route}");
    }
}

#[test]
fn every_config_in_the_manual_is_valid() {
    let host = Host::new();
    let mut checked = 0;
    for (name, text) in all_pages() {
        let is_config = |(language, text): &(&str, &str)| {
            *language == "toml" && !text.contains("[dependencies]")
        };
        for (_, config) in blocks(&text).filter(is_config) {
            // The lists that a reader has are not here.
            let names_lists =
                |line: &&str| line.starts_with("block_files") || line.starts_with("allow_files");
            let lines: Vec<_> = config.lines().filter(|line| !names_lists(line)).collect();
            let file = host.write("example.toml", lines.join("\n"));
            let output =
                host.try_throttle(&["check", file.to_str().unwrap(), "--interface", "eth0"]);
            assert!(
                output.status.success(),
                "{name}:\n{config}{}",
                stderr(&output)
            );
            checked += 1;
        }
    }
    assert!(checked > 0);
}

/// Most need a capture, a fleet or a terminal, so `--help` stops each once its words are accepted.
#[test]
fn every_command_and_flag_in_the_manual_exists() {
    let mut reader = Reader::new();
    for (_, text) in all_pages() {
        let shown = blocks(&text).filter(|(language, _)| ["sh", "console"].contains(language));
        for (language, block) in shown {
            let prompt = if language == "console" { "$ " } else { "" };
            let typed = block.lines().filter_map(|line| line.strip_prefix(prompt));
            for line in typed.map(|line| line.trim_start_matches("sudo ")) {
                let words = line
                    .split(['#', '|', '>', '<', '&', ';', '\\'])
                    .next()
                    .unwrap();
                if words.starts_with("throttle ") {
                    succeed(&mut reader.shell(&format!("{words} --help")));
                    reader.commands_run += 1;
                }
            }
        }
    }
    assert!(reader.commands_run > 15);
}
