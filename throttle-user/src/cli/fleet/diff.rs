//! What a push or a rollback changes, without the tenants' keys: it often ends up in a CI log.

use gix_imara_diff::{Algorithm, BasicLineDiffPrinter, Diff, InternedInput, UnifiedDiffConfig};

use crate::policy::without_keys;
use crate::text::printable;

/// A unified diff of two named configs; empty if they have the same lines.
pub fn between((old_name, old): (&str, &str), (new_name, new): (&str, &str)) -> String {
    let (old, new) = (shown(old), shown(new));
    if old == new {
        return String::new();
    }
    let input = InternedInput::new(old.as_str(), new.as_str());
    // Its heuristics keep a wholly reordered config from taking quadratic time.
    let mut diff = Diff::compute(Algorithm::Myers, &input);
    diff.postprocess_lines(&input);
    let printer = BasicLineDiffPrinter(&input.interner);
    let hunks = diff.unified_diff(&printer, UnifiedDiffConfig::default(), &input);
    format!(
        "--- {}\n+++ {}\n{hunks}",
        printable(old_name),
        printable(new_name)
    )
}

fn shown(config: &str) -> String {
    let config = without_keys(config).unwrap_or_else(|| "(not TOML)".to_owned());
    config
        .lines()
        .map(|line| printable(&line.replace('\t', "    ")).into_owned() + "\n")
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_key_shows_as_a_change_and_not_as_itself() {
        let config = |key| {
            format!(
                "[[tenant]]\nname = 'gold'\nkeys = [\n  'kept-secret',\n  \"{key}\", # was {key}\n]\n"
            )
        };
        let diff = between(
            ("old", &config("old-secret")),
            ("new", &config(r"new-\u0073ecret")),
        );
        assert!(
            diff.contains("\n-  \"<secret ") && diff.contains("\n+  \"<secret "),
            "{diff}"
        );
        assert!(
            !diff.contains("kept-") && !diff.contains("old-") && !diff.contains("new-"),
            "{diff}"
        );
    }

    #[test]
    fn a_change_is_shown_as_diff_shows_it_with_three_lines_around() {
        let config = |port| format!("dry_run = true\n\n[[service]]\nname = 'a'\nport = {port}\n");
        assert_eq!(
            between(("revision 1", &config(80)), ("new.toml", &config(81))),
            "--- revision 1\n+++ new.toml\n@@ -2,4 +2,4 @@\n \n [[service]]\n name = 'a'\n\
             -port = 80\n+port = 81\n"
        );
    }

    #[test]
    fn the_hunks_turn_a_config_into_any_reordering_of_it() {
        for (seed, tenants) in (0..20).map(|it| (it, 3 + it)).chain([(0, 10_000)]) {
            let mut sections: Vec<_> = (0..tenants)
                .map(|it| format!("[[tenant]]\nname = 't{it}'\nweight = {}\n", it % 7))
                .collect();
            let old = sections.concat();
            fastrand::Rng::with_seed(seed).shuffle(&mut sections);
            let new = sections.concat();
            let (old_lines, mut next, mut patched): (Vec<_>, _, _) =
                (old.lines().collect(), 0, Vec::new());
            for line in between(("old", &old), ("new", &new)).lines().skip(2) {
                let (mark, text) = line.split_at(1);
                if let Some(range) = line.strip_prefix("@@ -") {
                    let start: usize = range.split(',').next().unwrap().parse().unwrap();
                    patched.extend(old_lines[next..start - 1].iter().map(ToString::to_string));
                    next = start - 1;
                    continue;
                }
                if mark != "+" {
                    assert_eq!(old_lines[next], text);
                    next += 1;
                }
                if mark != "-" {
                    patched.push(text.to_owned());
                }
            }
            patched.extend(old_lines[next..].iter().map(ToString::to_string));
            assert!(patched.iter().eq(new.lines()), "seed {seed}");
        }
    }

    #[test]
    fn saving_on_windows_changes_nothing() {
        assert_eq!(
            between(
                ("old", "dry_run = true\n"),
                ("new", "\u{feff}dry_run = true\r\n")
            ),
            ""
        );
    }
}
