//! Each stated limit can be reached, and not passed.

use std::fmt::Write;
use std::net::Ipv4Addr;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::resource::{Resource, setrlimit};
use throttle::policy::limits::{
    MAX_CONFIG_BYTES, MAX_INLINE_PREFIXES, MAX_ROUTES, MAX_SERVICES, MAX_TENANTS,
};
use throttle_tests::{binary, stderr};

use crate::{check, complaint};

#[track_caller]
fn assert_limit(most: usize, (before, after): (&str, &str), entry: fn(usize) -> String) {
    let config = |count| {
        format!(
            "{before}{}{after}",
            (1..=count).map(entry).collect::<String>()
        )
    };
    let output = check(config(most));
    assert!(output.status.success(), "{}", stderr(&output));
    let said = complaint(&check(config(most + 1)));
    assert!(said.contains(&format!("the most is {most}")), "{said}");
}

#[test]
fn tenants_services_routes_and_prefixes_go_up_to_their_limits() {
    assert_limit(MAX_TENANTS, ("", ""), |n| {
        format!("[[tenant]]\nname = 't{n}'\nkeys = 'k{n}'\n")
    });
    assert_limit(MAX_SERVICES, ("", ""), |n| {
        format!("[[service]]\nport = {n}\n")
    });
    assert_limit(MAX_ROUTES, ("[[service]]\nport = 80\n", ""), |n| {
        format!("[[service.route]]\npath = '/{n}'\n")
    });
    assert_limit(MAX_INLINE_PREFIXES, ("block = [", "]"), |n| {
        format!("'{}',", Ipv4Addr::from(n as u32))
    });
}

#[test]
fn the_most_tenants_fit_with_every_key_set() {
    let mut config = String::new();
    for n in 0..MAX_TENANTS as u32 {
        let [a, b, c, d] = [0, 1, 2, 3].map(|it| Ipv4Addr::from(4 * n + it));
        writeln!(
            config,
            "[[tenant]]\nname = 't{n}'\nsources = ['{a}', '{b}', '{c}', '{d}']\nkeys = ['a{n}', 'b{n}', 'c{n}']\n\
             hosts = ['h{n}']\nweight = 2\npriority = 'low'\nreserved = 0.00001\nconcurrency = 9\n\
             requests = {{ rate = '9/s', burst = 9 }}\nbytes = {{ rate = '9MB/s', burst = '9MB' }}\n\
             totals = {{ requests_per_day = 9, requests_per_month = 99, bytes_per_day = 9, bytes_per_month = 99 }}"
        )
        .unwrap();
    }
    let output = check(config);
    assert!(output.status.success(), "{}", stderr(&output));
}

#[track_caller]
fn assert_refused_in_little_memory(config: &str) {
    const MOST_BYTES: u64 = 8 * MAX_CONFIG_BYTES as u64;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, config).unwrap();
    let mut command = Command::new(binary());
    // SAFETY: `setrlimit` is async-signal-safe.
    unsafe { command.pre_exec(|| Ok(setrlimit(Resource::RLIMIT_DATA, MOST_BYTES, MOST_BYTES)?)) };
    let said = complaint(&command.arg("check").arg(file.path()).output().unwrap());
    assert!(
        said.starts_with(&format!("{}:", file.path().display())),
        "{said}"
    );
}

#[test]
fn the_largest_file_that_is_no_config_is_refused_in_little_memory() {
    for (start, repeated) in [
        ("", "192.0.2.1\n"),
        ("", "a line of a log, say\n"),
        ("", "a = 1\n"),
        ("", "[[tenant]]\n"),
        ("", "a."),
        ("", "["),
        ("block = [", "1,"),
        ("block = [", "{a=1},"),
    ] {
        let count = (MAX_CONFIG_BYTES - start.len()) / repeated.len();
        assert_refused_in_little_memory(&(start.to_owned() + &repeated.repeat(count)));
    }
}

#[test]
fn so_is_valid_toml_with_far_more_than_a_config_holds() {
    for (start, entry, end) in [
        ("", "[[tenant]]\nname = 't@'\nkeys = 'k@'\n", ""),
        ("tenant = [", "{ name = 't@' },", "]"),
        ("", "key@ = 'a value'\n", ""),
    ] {
        let entries = (0..140_000).map(|it| entry.replace('@', &it.to_string()));
        assert_refused_in_little_memory(&[start, &entries.collect::<String>(), end].concat());
    }
}

#[test]
fn a_config_goes_up_to_its_size() {
    assert!(check("#".repeat(MAX_CONFIG_BYTES)).status.success());
    assert!(complaint(&check("#".repeat(MAX_CONFIG_BYTES + 1))).contains("the most is 8 MiB"));
}
