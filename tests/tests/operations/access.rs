//! Who may use the socket and the state.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;

use nix::unistd::Group;
use throttle_tests::{Host, Testbed, binary, require, succeed};

use crate::support::assert_fails_with;

const NOBODY: u32 = 65534;
/// A group that every Linux host has.
const GROUP: &str = "daemon";

fn program_as_user(host: &Host, group_id: u32, program: &Path) -> Command {
    let mut command = host.command(require("setpriv", "util-linux"));
    command.args([format!("--reuid={NOBODY}"), format!("--regid={group_id}")]);
    command.arg("--clear-groups").arg(program);
    command
}

/// `throttle ARGS` as a user with no privilege.
pub fn as_user(host: &Host, group_id: u32, args: &[&str]) -> Command {
    // The checkout may be in a home that others cannot enter.
    let copy = host.dir().join("throttle");
    if !copy.exists() {
        succeed(Command::new("install").arg(binary()).arg(&copy));
    }
    let mut command = program_as_user(host, group_id, &copy);
    command.env("THROTTLE_STATE_DIR", host.state_dir());
    command.arg("--run-dir").arg(host.run_dir()).args(args);
    command
}

fn may(host: &Host, group_id: u32, test: &str, path: &Path) -> bool {
    let mut command = program_as_user(host, group_id, Path::new("test"));
    command.arg(test).arg(path).status().unwrap().success()
}

#[test]
fn only_root_and_the_configured_group_get_in() {
    let bed = Testbed::new();
    let host = &bed.server;
    let member = Group::from_name(GROUP).unwrap().unwrap().gid.as_raw();
    let changes = host.state_dir().join("changes.json");
    let assert_shut_out = |group_id| {
        assert_fails_with(
            &as_user(host, group_id, &["status"]).output().unwrap(),
            "only root",
        );
        assert!(!may(host, group_id, "-r", &changes));
        assert!(may(host, group_id, "-r", &host.run_dir().join("level")));
    };
    let _daemon = bed.start("");
    host.throttle(&["block", "192.0.2.1"]);
    assert_shut_out(member);

    host.configure(&format!("group = \"{GROUP}\""));
    host.throttle(&["reload"]);
    assert!(may(host, member, "-r", &changes));
    succeed(&mut as_user(host, member, &["block", "192.0.2.2"]));
    succeed(&mut as_user(host, member, &["usage"]));
    assert!(may(host, member, "-r", &changes) && !may(host, member, "-w", &host.state_dir()));
    assert_shut_out(NOBODY);

    host.configure("");
    host.throttle(&["reload"]);
    assert_shut_out(member);
}

#[test]
fn the_socket_cannot_make_the_daemon_run_a_command_or_read_a_file() {
    let bed = Testbed::new();
    let host = &bed.server;
    let _daemon = bed.start("[[hook]]\non = [\"level\"]\ncommand = [\"true\"]\n");
    let list = format!(
        "[{:?}]",
        host.write("list.txt", "192.0.2.1\n").display().to_string()
    );
    for (key, value) in [
        ("hook", r#"[{ on = ["level"], command = ["false"] }]"#),
        ("hook.0.command", r#"["false"]"#),
        ("block_files", &list),
        ("allow_files", &list),
        ("fleet.password_file", "list.txt"),
        ("group", GROUP),
    ] {
        assert!(
            !host.try_throttle(&["set", key, value]).status.success(),
            "{key}"
        );
    }
}

#[test]
fn a_shared_state_directory_keeps_its_mode_unless_others_can_write_there() {
    let bed = Testbed::new();
    let host = &bed.server;
    let state_dir = host.state_dir();
    fs::create_dir(&state_dir).unwrap();
    host.write("state/notes.txt", "");
    host.configure("");
    fs::set_permissions(&state_dir, Permissions::from_mode(0o777)).unwrap();
    assert_fails_with(&host.try_run(&[]), "other users can write");

    fs::set_permissions(&state_dir, Permissions::from_mode(0o755)).unwrap();
    let _daemon = bed.start("");
    host.throttle(&["block", "192.0.2.1"]);
    assert_eq!(fs::metadata(&state_dir).unwrap().mode() & 0o7777, 0o755);
    for entry in fs::read_dir(state_dir).unwrap().flatten() {
        let is_ours = entry.file_name() != "notes.txt";
        assert!(
            !is_ours || !may(host, NOBODY, "-r", &entry.path()),
            "{entry:?}"
        );
    }
}
