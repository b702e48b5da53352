//! What a push or a rollback changes, without the tenants' keys: it often ends up in a CI log.

use std::time::Duration;

use similar::TextDiff;

use crate::policy::without_keys;
use crate::text::printable;

/// After this, the difference is still right but may be longer than it need be.
const PATIENCE: Duration = Duration::from_secs(1);

/// A unified diff of two named configs; empty if they have the same lines.
pub fn between((old_name, old): (&str, &str), (new_name, new): (&str, &str)) -> String {
    let (old, new) = (shown(old), shown(new));
    let diff = TextDiff::configure()
        .timeout(PATIENCE)
        .diff_lines(&old, &new);
    diff.unified_diff()
        .header(&printable(old_name), &printable(new_name))
        .to_string()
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
