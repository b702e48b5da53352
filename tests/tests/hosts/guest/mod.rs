//! Debian 12's Linux 6.1, which has no TCX, booted in QEMU.

mod machine;

use std::env;

use throttle_tests::binary;

use self::machine::Machine;
use crate::package::debian_package;

#[test]
fn linux_6_1_accepts_the_programs_and_protects_a_service() {
    let machine = Machine::new();
    machine.add_program(&binary(), "usr/bin/throttle");
    machine.add_program(&env::current_exe().unwrap(), "usr/bin/host-tests");
    machine.run(include_str!("protection.sh"));
}

#[test]
#[ignore = "`cargo xtask aarch64` runs it, after a cross build"]
fn aarch64_accepts_the_programs_and_protects_a_service() {
    let machine = Machine::aarch64();
    for (variable, name) in [
        ("AARCH64_BINARY", "throttle"),
        ("AARCH64_TESTS", "host-tests"),
    ] {
        let program = env::var_os(variable).expect("use `cargo xtask aarch64`");
        machine.add_program(program.as_ref(), &format!("usr/bin/{name}"));
    }
    machine.run(include_str!("protection.sh"));
}

#[test]
fn the_packaged_service_lives_through_a_crash_and_an_upgrade_under_systemd() {
    let machine = Machine::new();
    machine.unpack(&debian_package());
    machine.run_under_systemd(include_str!("service.sh"));
}
