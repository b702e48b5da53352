//! Keeps users' text as text in terminals, logs, spreadsheets and web pages.

use std::borrow::Cow;

/// `text` as one harmless line: whatever moves the cursor, starts an escape sequence or reorders
/// its neighbours is written as an escape such as `\n` or `\u{1b}`.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.chars().any(is_unprintable) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unprintable(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    Cow::Owned(escaped)
}

/// [`printable`], cut to `max_characters` of the original with an ellipsis.
pub fn excerpt(text: &str, max_characters: usize) -> Cow<'_, str> {
    match text.char_indices().nth(max_characters) {
        Some((end, _)) => Cow::Owned(format!("{}…", printable(&text[..end]))),
        None => printable(text),
    }
}

/// [`printable`], behind an apostrophe where a spreadsheet would run it as a formula. Quoting is
/// left to the CSV writer.
pub fn csv_cell(text: &str) -> Cow<'_, str> {
    let cell = printable(text);
    // Spreadsheets in East Asian locales take the full-width forms as formulas too.
    if cell
        .trim_start()
        .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
    {
        Cow::Owned(format!("'{cell}"))
    } else {
        cell
    }
}

/// Whether [`printable`] escapes `character`: controls, line separators and direction overrides.
pub fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_and_line_breaks_become_visible() {
        assert_eq!(
            printable("a\x1b[2J\r\nb\u{202e}"),
            r"a\u{1b}[2J\r\nb\u{202e}"
        );
    }

    #[test]
    fn names_in_any_script_are_left_alone() {
        assert_eq!(csv_cell("Müller & 東京"), "Müller & 東京");
    }

    #[test]
    fn formulas_are_marked_as_text() {
        for formula in ["=1+1", "+1", "-1", "@SUM(A1)", " =1"] {
            assert_eq!(csv_cell(formula), format!("'{formula}"));
        }
    }

    #[test]
    fn an_excerpt_ends_on_a_character() {
        assert_eq!(excerpt("東京都", 2), "東京…");
    }
}
