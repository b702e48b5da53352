//! A mistake gives its place, the offending text, and what to write instead.

use std::path::Path;

use crate::{check, check_file, complaint};

/// A config, the line and column of its mistake, and what must be said of it.
#[rustfmt::skip]
const MISTAKES: &[(&str, &str, &[&str])] = &[
    ("[per_source]\npakets = '1/s'", "2:1", &["`pakets`", "did you mean `packets`?"]),
    ("[per-source]", "1:2", &["`per-source`", "`per_source`"]),
    ("[[services]]\nport = 80", "1:3", &["`services`", "`service`"]),
    ("[[service]]\nPort = 80", "2:1", &["`Port`", "`port`"]),
    ("[[service]]\nport = 80\ndry_run = true", "3:1", &["`dry_run`", "top of the file"]),
    ("[per_source]\npackets = '-5/s'", "2:11", &["`-5/s`", "negative"]),
    ("[per_source]\npackets = '0/s'", "2:11", &["`0/s`", "\"none\""]),
    ("[per_source]\npackets = 100", "2:11", &["`100`", "\"100/s\""]),
    ("[per_source]\npackets = '1,500/s'", "2:11", &["`1,500/s`", "1.5k"]),
    ("[per_source]\npackets = '5/month'", "2:11", &["`5/month`", "`totals`"]),
    ("[per_source]\nbytes = '10Mb/s'", "2:9", &["`10Mb/s`", "Mbit"]),
    ("[per_source]\npackets = { rate = '1/s', burst = 0 }", "2:35", &["`0`", "at least 1"]),
    ("[[service]]\nport = 70000", "2:8", &["`70000`", "1 to 65535"]),
    ("[[service]]\nport = 0", "2:8", &["`0`", "1 to 65535"]),
    ("[[service]]\nname = 'api'", "1:1", &["`api`", "`port` is missing"]),
    ("[[service]]\nport = 80\nprotocol = 'htpp'", "3:12", &["`htpp`", "`http`"]),
    ("[[service]]\nport = 80\nprotocol = 'h2c'", "3:12", &["`h2c`", "`http2`"]),
    ("[[service]]\nport = 80\nroute = [{ match = 'segment' }]", "3:20", &["`segment`", "`segments`"]),
    ("proxies = '::1'\npassthrough_proxies = '::1'", "2:23", &["`::1/128`", "in both"]),
    ("[[service]]\nsocket = 'app.sock'", "2:10", &["`app.sock`", "/run/php/"]),
    ("[[service]]\nsocket = '/a'\nport = 80", "3:8", &["`port`", "`socket`"]),
    ("[[service]]\nsocket = '/a'\nprotocol = 'tls'", "3:12", &["`tls`", "FastCGI"]),
    ("[[service]]\nsocket = '/a'\ntenant_header = 'Host'", "3:17", &["`tenant_header`", "`socket`"]),
    ("[[service]]\nname = 'a'\nsocket = '/a'\n[[service]]\nsocket = 'unix:/a'", "5:10", &["`a`", "taken"]),
    ("[[service]]\nport = 80\npatience = 2", "3:12", &["`2`", "\"2s\""]),
    ("[[service]]\nport = 80\npatience = '1ms'", "3:12", &["`1ms`", "\"50ms\" to \"60s\""]),
    ("[[pool]]\nname = 'p'\npatience = '5min'", "3:12", &["`5min`", "\"50ms\" to \"60s\""]),
    ("[[service]]\nport = 80\nlatency_target = 50", "3:18", &["`50`", "\"50ms\""]),
    ("[[service]]\nname = 'a'\nport = 80\n[[service]]\nname = 'b'\nport = 80", "6:8", &["`80`", "`a`", "another `port`"]),
    ("[[service]]\nport = 80\n[[service]]\nport = 80", "3:1", &["80", "remove one"]),
    ("[[service]]\nport = 80\npool = 'dbb'\n[[pool]]\nname = 'db'", "3:8", &["`dbb`", "`db`"]),
    ("[[service]]\nport = 80\n[[service.route]]\npath = '/a'\noff_at = 'x'", "5:10", &["`x`", "[[level]]"]),
    ("[[service]]\nport = 80\nroute = [{ path = '/a/*/b' }]", "3:19", &["`/a/*/b`", "prefix"]),
    ("block = [\n  '10.0.0.0/8',\n  '10.0.0.0/33',\n]", "3:3", &["`10.0.0.0/33`", "0 to 32"]),
    ("block = ['10.0.0']", "1:10", &["`10.0.0`", "192.0.2.0/24"]),
    ("block = ['::1']\nallow = ['::1']", "2:10", &["`::1/128`", "remove one"]),
    ("tenant = [{ name = '東京', weight = -1 }]", "1:35", &["`-1`", "negative"]),
    ("tenant = [{ name = 'a', reserved = '60%' }, { name = 'b', reserved = '60%' }]", "1:70", &["`b`", "100%"]),
    ("[[tenant]]\nname = \"a\\u001b[2J\"", "2:8", &[r"`a\u{1b}[2J`", "control"]),
    ("[[level]]\nname = 'l'\nenter = '90%'\nleave = '95%'", "4:9", &["below `enter`"]),
    ("[[hook]]\ncommand = 'scale up'", "2:11", &["no shell"]),
    ("[fleet]\netcd = ['e:2379']\nuser = 'u'", "3:8", &["`password_file`"]),
    ("group = “ops”", "1:9", &["“ops”", "straight quotes"]),
    ("[per_source]\npackets = 100/s", "2:11", &["100/s", "quote"]),
    ("dry_run = true\ndry_run = false", "2:1", &["dry_run", "duplicate"]),
];

#[test]
fn a_mistake_is_placed_quoted_and_advised_on_however_the_file_was_saved() {
    let mut failures = Vec::new();
    for (config, place, parts) in MISTAKES {
        for saved in [
            (*config).to_owned(),
            format!("\u{feff}{}\r\n", config.replace('\n', "\r\n")),
        ] {
            let said = complaint(&check(saved));
            if !said.starts_with(&format!("c.toml:{place}: "))
                || !parts.iter().all(|part| said.contains(part))
            {
                failures.push(format!("expected {place} and {parts:?}, got {said}"));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.concat());
}

#[test]
fn no_complaint_gives_a_secret_away() {
    for config in [
        "[[tenant]]\nname = 'a'\nkeys = [hunter2]",
        "[[tenant]]\nname = 'a'\nkeys = [\n'hunter2\n]",
        "[[tenant]]\nname = 'a'\nkey = 'hunter2'",
        "[[tenant]]\nname = 'a'\nkeys = [['hunter2']]",
        "tenant = [{ name = 'a', keys = 'hunter2' }, { name = 'b', keys = 'hunter2' }]",
        "[[service]]\nport = 80\ntenant_header = 'X-Api-Key: hunter2'",
        "[[hook]]\nurl = 'htps://example.com/hunter2'",
        "[fleet]\netcd = 'https://root:hunter2@example.com'",
    ] {
        let said = complaint(&check(config));
        assert!(!said.contains("hunter2"), "{said}");
    }
}

#[test]
fn what_is_not_a_config_at_all_is_named_as_such() {
    let utf16: Vec<u8> = "\u{feff}dry_run = true"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for (output, cause) in [
        (check(utf16), "save the file as UTF-8"),
        (check(b"\n# caf\xe9"), "c.toml:2:6: this is not UTF-8"),
        (
            check(format!("block = {}", "[".repeat(100_000))),
            "c.toml:1:",
        ),
        (
            check_file(Path::new("/no/such.toml")),
            "/no/such.toml: cannot read it",
        ),
        (check_file(Path::new("/")), "directory"),
        (check_file(Path::new("/dev/zero")), "too large"),
        (
            check_file(Path::new("/dev/null")),
            "`interfaces` is missing",
        ),
    ] {
        let said = complaint(&output);
        assert!(said.contains(cause), "{said}");
    }
}
