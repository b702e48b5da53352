//! What is valid but surprising draws a warning that names it and its fix, and the fix ends it.

use throttle_tests::stderr;

use crate::check;

/// A config with `@` where the fix goes, what the warning must name, and the fixes.
#[rustfmt::skip]
const SURPRISES: &[(&str, &[&str], &[&str])] = &[
    ("[[service]]\nport = 80\n@\n[[tenant]]\nname = 'gold'\nkeys = ['k']", &["`gold`", "`tenant_header`"], &["tenant_header = 'X-Key'"]),
    ("[[service]]\nport = 80\nlimit = 2\n@", &["`http-80`", "`limit = 2`", "strict = true"], &["strict = true", "strict = false", "protocol = 'opaque'"]),
    ("[[pool]]\nname = 'p'\nlimit = 2\n[[service]]\nport = 80\npool = 'p'\n@", &["`limit = 2`"], &["strict = true"]),
    ("[[service]]\nport = 80\n@\n[[tenant]]\nname = 't'\nsources = '::2'\nconcurrency = 2", &["`t`", "`concurrency`"], &["strict = true"]),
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
