//! What a push or a rollback changes, without the tenants' keys: it often ends up in a CI log.

use diffy::{DiffOptions, PatchFormatter};

use crate::policy::without_keys;
use crate::text::printable;

/// A unified diff of two named configs; empty if they have the same lines.
pub fn between((old_name, old): (&str, &str), (new_name, new): (&str, &str)) -> String {
    let (old, new) = (shown(old), shown(new));
    if old == new {
        return String::new();
    }
    let patch = DiffOptions::new()
        .set_original_filename(printable(old_name).into_owned())
        .set_modified_filename(printable(new_name).into_owned())
        .create_patch(&old, &new);
    let format = PatchFormatter::new().suppress_blank_empty(false);
    format.fmt_patch(&patch).to_string()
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
