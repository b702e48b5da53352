//! What is valid but surprising draws a warning that names it and its fix, and the fix ends it.

use throttle_tests::stderr;

use crate::check;

/// A config with `@` where the fix goes, what the warning must name, and the fixes.
#[rustfmt::skip]
const SURPRISES: &[(&str, &[&str], &[&str])] = &[
    ("[[service]]\nport = 80\n@\n[[tenant]]\nname = 'gold'\nkeys = ['k']", &["`gold`", "`tenant_header`"], &["tenant_header = 'X-Key'"]),
    ("[[service]]\nport = 80\nlimit = 2\n@", &["`http-80`", "`limit = 2`", "strict = true"], &["strict = true", "strict = false", "protocol = 'opaque'"]),
    ("[[service]]\nport = 80\nprotocol = 'opaque'\n@", &["`opaque-80`", "`probe`"], &["probe = { path = '/' }", "probe = 'none'", "limit = 9"]),
    ("[[pool]]\nname = 'p'\nlimit = 2\n[[service]]\nport = 80\npool = 'p'\n@", &["`limit = 2`"], &["strict = true"]),
    ("[[service]]\nport = 80\n@\n[[tenant]]\nname = 't'\nsources = '::2'\nconcurrency = 2", &["`t`", "`concurrency`"], &["strict = true"]),
    ("[[service]]\nport = 80\n[[service.route]]\npath = '/health'\nexempt = true\n@", &["`/health`", "exempts", "\"segments\""], &["match = 'segments'", "match = 'prefix'"]),
    ("[[service]]\nport = 80\nroute = { path = '/v1/cart@', priority = 'high' }", &["`/v1/cart`"], &["/", "*"]),
    ("[[service]]\nport = 80\nroute = { path = '/find/@?deep' }", &["`/find/?deep`", "no request"], &["' }#"]),
    ("[[service]]\nport = 80\nroute = { path = '/a/..@/b/' }", &["`/a/../b/`", "no request"], &["x"]),
    ("[[service]]\nport = 80\nroute = [{ path = '/a@/' }, { path = '/%61;v=2//' }]", &["`/a/`", "`/%61;v=2//` hides"], &["b"]),
    ("service = { port = 80, tenant_header = 'Authorization' }\ntenant = [{ name = 'a', keys = 'Bearer k@' }, { name = 'b', keys = 'bearer k' }]", &["`a` loses to `b` a key"], &["2"]),
    ("service = { port = 80, tenant_header = 'Host' }\ntenant = [{ name = 'a', hosts = 'a.test@' }, { name = 'b', hosts = 'a.test:81' }]", &["`a` loses to `b`", "`a.test:81`"], &["s"]),
    ("[[service]]\nport = 443\ndirection = 'outbound'\n@", &["`http-443`", "`address`"], &["address = '192.0.2.1'", "address = 'any'"]),
    ("[[service]]\nport = 80\n[[tenant]]\nname = 't'\nsources = '::2'\nrequests = { rate = '60/min'@ }", &["tenant `t`", "only 1 ", "burst = 60"], &[", burst = 1", ", burst = 60"]),
    ("[per_source]\nnew_connections = '2@/s'", &["[per_source]", "only 2 ", "burst = 6"], &["0"]),
    ("[per_network]\npackets = '600@/min'", &["[per_network]", "only 10 ", "burst = 600"], &["k"]),
    ("[[override]]\nsources = '::2'\nbytes = { rate = '1GB/day'@ }", &["override `::2/128`", "11575 bytes"], &[", burst = '1GB'"]),
    ("@\nallow = '192.0.2.0/24'\nblock = '192.0.2.7'", &["192.0.2.7/32", "192.0.2.0/24", "allow_wins"], &["allow_wins = true", "allow_wins = false"]),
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
