//! What is valid but surprising draws a warning that names it and its fix, and the fix ends it.

use std::fs;

use throttle_tests::{repository, stderr};

use crate::check;

/// A config with `@` where the fix goes, what the warning must name, and the fixes.
#[rustfmt::skip]
const SURPRISES: &[(&str, &[&str], &[&str])] = &[
    ("[[service]]\nport = 80\npatience = '2s'\n@latency_target = '1s'", &["`patience`", "`latency_target`"], &["#"]),
    ("[[pool]]\nname = 'p'\npatience = '2s'\n@limit = 9\n[[service]]\nport = 80\npool = 'p'", &["`patience`", "`limit`"], &["max_"]),
    ("[[service]]\nport = 80\n@\n[[tenant]]\nname = 'gold'\nkeys = ['k']", &["`gold`", "`tenant_header`"], &["tenant_header = 'X-Key'"]),
    ("[[service]]\nport = 80\nprotocol = 'opaque'\n@", &["`opaque-80`", "`probe`"], &["probe = { path = '/' }", "probe = 'none'", "limit = 9"]),
    ("[[service]]\nport = 80\nprobe = { path = '/' }\n@", &["`http-80`", "`probe`", "timed"], &["protocol = 'opaque'"]),
    ("service = { port = 53, protocol = 'udp', direction = 'outbound', probe = {}@ }", &["`probe`", "`address`"], &[", address = '192.0.2.1'"]),
    ("[[service]]\nport = 80\nprotocol = 'grpc'\n[service.queue]@", &["`queue`", "gRPC"], &[]),
    ("pool = { name = 'p', queue = {} }\nservice = [{ port = 80, protocol = 'http2', pool = 'p' }@]", &["`queue`"], &[", { port = 81, pool = 'p' }"]),
    ("[[service]]\nport = 80\nroute = { name = 'health', exempt = true@ }", &["`health`", "every path"], &[", path = '/health'", ", path = '/*'"]),
    ("[[service]]\nport = 80\nroute = { method = 'GET', path = '/@', exempt = true }", &["`GET /`", "every path"], &["up", "*"]),
    ("[[service]]\nport = 80\nroute = { path = '/a', cost = 5, exempt = true@ }", &["`/a`", "`cost`"], &[]),
    ("[[service]]\nport = 80\nroute = { path = '/shop.@', cost = 5 }", &["`/shop.`", "`*`"], &["*", "Orders"]),
    ("[[service]]\nport = 80\nroute = { path = '/find/@?deep' }", &["`/find/?deep`", "no request"], &["' }#"]),
    ("[[service]]\nport = 80\nroute = { path = '/a/..@/b/' }", &["`/a/../b/`", "no request"], &["x"]),
    ("[[service]]\nport = 80\nroute = [{ path = '/a@/' }, { path = '/%61;v=2//' }]", &["`/a/`", "`/%61;v=2//` hides"], &["b"]),
    ("service = { port = 80, tenant_header = 'Authorization' }\ntenant = [{ name = 'a', keys = 'Bearer k@' }, { name = 'b', keys = 'bearer k' }]", &["`a` loses to `b` a key"], &["2"]),
    ("service = { port = 80, tenant_header = 'Host' }\ntenant = [{ name = 'a', hosts = 'a.test@' }, { name = 'b', hosts = 'a.test:81' }]", &["`a` loses to `b`", "`a.test:81`"], &["s"]),
    ("@\nblock = '0.0.0.0/0'", &["`block`", "`0.0.0.0/0`"], &["allow = '192.0.2.0/24'"]),
    ("proxies = '0.0.0.0/0@'", &["`proxies`", "`0.0.0.0/0`"], &["8"]),
    ("allow = '192.0.2.7/2@'", &["`allow`", "`192.0.2.7/2`"], &["4"]),
    ("[[service]]\nport = 80\n[[tenant]]\nname = 't'\nsources = '192.0.2.7/3@'", &["tenant `t`", "`192.0.2.7/3`"], &["2"]),
];

fn warnings(config: &str) -> String {
    let output = check(config);
    assert!(output.status.success(), "{config}: {}", stderr(&output));
    stderr(&output)
}

#[test]
fn a_warning_names_the_entry_and_goes_with_its_fix() {
    for (config, parts, fixes) in SURPRISES {
        let said = warnings(&config.replace('@', ""));
        let is_whole = parts.iter().all(|part| said.contains(part));
        assert!(is_whole && said.lines().count() == 1, "{config}: {said}");
        for fix in *fixes {
            assert_eq!(warnings(&config.replace('@', fix)), "", "{config}: {fix}");
        }
    }
}

#[test]
fn no_example_and_no_recipe_draws_a_warning_or_works_round_a_default() {
    let mut configs = Vec::new();
    let mut paths = ["examples", "docs"]
        .map(|it| repository().join(it))
        .to_vec();
    while let Some(path) = paths.pop() {
        let text = || fs::read_to_string(&path).unwrap();
        match path.extension().and_then(|it| it.to_str()) {
            None => paths.extend(fs::read_dir(&path).unwrap().map(|it| it.unwrap().path())),
            Some("toml") => configs.push(text()),
            Some("md") => {
                let page = text();
                let blocks = page.split("```").filter_map(|it| it.strip_prefix("toml\n"));
                configs.extend(blocks.map(str::to_owned));
            }
            Some(_) => {}
        }
    }
    // Some blocks are parts of a config, or name files of the reader's.
    let outputs = configs.iter().map(|config| (config, check(config)));
    let valid: Vec<_> = outputs.filter(|(_, it)| it.status.success()).collect();
    assert!(valid.len() > 20, "{} of {}", valid.len(), configs.len());
    for (config, output) in valid {
        assert_eq!(stderr(&output), "", "{config}");
        let defaults = ["\"segments\"", "strict = true"];
        assert!(!defaults.iter().any(|it| config.contains(it)), "{config}");
    }
}
