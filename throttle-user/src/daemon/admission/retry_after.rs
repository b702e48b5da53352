//! The `Retry-After` that a third party sent.

use std::time::{Duration, SystemTime};

use throttle_common::admission::layout::budgets::Pool as Budget;
use throttle_common::atomic::Word;

/// None if it is neither seconds nor a date to come.
pub fn read(budget: &Budget) -> Option<Duration> {
    read_words(&budget.retry_after)
}

pub fn read_words(text: &[Word; 4]) -> Option<Duration> {
    let words = text.each_ref().map(Word::load);
    parse(bytemuck::bytes_of(&words), SystemTime::now())
}

fn parse(padded: &[u8], now: SystemTime) -> Option<Duration> {
    let value = padded.split(|byte| b"\0\r\n".contains(byte)).next()?;
    let text = str::from_utf8(value).ok()?.trim();
    match text.parse::<u32>() {
        Ok(seconds) => Some(Duration::from_secs(seconds.into())),
        Err(_) => httpdate::parse_http_date(text)
            .ok()?
            .duration_since(now)
            .ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seconds_and_dates_are_read_and_anything_else_is_not() {
        let now = httpdate::parse_http_date("Sun, 06 Nov 1994 08:49:37 GMT").unwrap();
        for (value, seconds) in [
            (&b" 120\0\0"[..], Some(120)),
            (b"7\r\nServer: x", Some(7)),
            (b"Sun, 06 Nov 1994 08:50:07 GMT\0", Some(30)),
            (b"Sun, 06 Nov 1994 08:00:00 GMT\0", None),
            (b"-1", None),
            (b"\xff", None),
            (b"\0", None),
        ] {
            assert_eq!(parse(value, now), seconds.map(Duration::from_secs));
        }
    }
}
