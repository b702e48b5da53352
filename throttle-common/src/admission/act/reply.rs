//! The text of the kernel's HTTP replies, and their budget.

use bytemuck::Zeroable;

use crate::admission::layout::records::{Reason, Refusal};
use crate::admission::layout::rules::Page;
use crate::admission::memory::Maps;
use crate::admission::segment::Moment;
use crate::{gcra, masked};

const TEXT_BYTES: usize = 232;
const END_OF_HEAD: &[u8] = b"\r\n\r\n";
const TAIL_BYTES: usize = 32;
/// The seconds of `Retry-After`, and then the tail, start within this many bytes after the head.
const MAX_HEAD_BYTES: usize = TEXT_BYTES - TAIL_BYTES;

/// Padded with zeros, which add nothing to a checksum.
pub type Text = [u64; TEXT_BYTES / 8];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
#[repr(u8)]
pub enum Wording {
    /// A line of text, for programs.
    Plain = 0,
    /// A page that the browser asks for again after `Retry-After`.
    Reloading,
    /// A page which says that the request was not carried out, and is not repeated.
    Unsent,
}

impl Wording {
    /// What follows the text.
    #[inline(always)]
    pub fn page<'a>(self, maps: &'a impl Maps, at: &Moment) -> Option<&'a Page> {
        match self {
            Self::Plain => None,
            Self::Reloading => Some(&at.host(maps)?.reloading_page),
            Self::Unsent => Some(&at.host(maps)?.unsent_page),
        }
    }
}

/// A reply, cut where the seconds of `Retry-After` go.
#[repr(C, align(8))]
struct Template {
    head: [u8; TEXT_BYTES],
    tail: [u8; TAIL_BYTES],
    head_length: u32,
    tail_length: u32,
}

macro_rules! template {
    ($status:literal, $fields:expr, $tail:expr) => {{
        const HEAD: &str = concat!(
            "HTTP/1.1 ",
            $status,
            $fields,
            "\r\nConnection: close\r\nRetry-After: "
        );
        assert!(HEAD.len() + 9 < MAX_HEAD_BYTES);
        Template {
            head: crate::padded(HEAD.as_bytes()),
            tail: crate::padded($tail.as_bytes()),
            head_length: HEAD.len() as u32,
            tail_length: $tail.len() as u32,
        }
    }};
}

/// Without and with the fields that let a page of another origin read it.
macro_rules! templates {
    ($status:literal, $fields:expr, $tail:expr) => {
        [
            template!($status, $fields, $tail),
            template!(
                $status,
                concat!(
                    $fields,
                    "\r\nAccess-Control-Allow-Origin: *",
                    "\r\nAccess-Control-Expose-Headers: Retry-After"
                ),
                $tail
            ),
        ]
    };
}

macro_rules! plain {
    ($status:literal, $length:literal, $body:literal) => {{
        assert!($body.len() == $length);
        templates!(
            $status,
            concat!("\r\nContent-Type: text/plain\r\nContent-Length: ", $length),
            concat!("\r\n\r\n", $body)
        )
    }};
}

/// The plain replies by [`Reason`], and from [`BEFORE_PAGE`] the starts of those with a page.
static TEMPLATES: [[Template; 2]; 8] = [
    plain!("503 Service Unavailable", 12, "server busy\n"),
    plain!("429 Too Many Requests", 16, "over your quota\n"),
    plain!("503 Service Unavailable", 26, "server busy: switched off\n"),
    plain!(
        "503 Service Unavailable",
        27,
        "server busy: asked to wait\n"
    ),
    plain!("503 Service Unavailable", 21, "too many connections\n"),
    plain!("403 Forbidden", 8, "blocked\n"),
    templates!("503 Service Unavailable", "", "\r\nRefresh: "),
    templates!("429 Too Many Requests", "", "\r\nRefresh: "),
];
const BEFORE_PAGE: u32 = Reason::ALL.len() as u32;

/// Charges the budget of replies.
#[inline(never)]
pub fn is_within_budget(maps: &impl Maps, at: &Moment, service: u16) -> bool {
    let (Some(host), Some(settings)) = (at.host(maps), maps.settings()) else {
        return false;
    };
    let (cost_ns, tolerance_ns) = (host.replies.cost_ns(1), host.replies.tolerance_ns);
    let may = !host.replies.is_limited()
        || gcra::charge(&settings.reply_bucket, at.now_ns, cost_ns, tolerance_ns).is_ok();
    if !may && let Some(service) = maps.service(service) {
        service.replies_withheld.add(1);
    }
    may
}

/// Returns the length. A page ends the last field, and brings the rest of the head.
#[inline(never)]
pub fn compose(refusal: Refusal, wording: Wording, text: &mut Text) -> u32 {
    let index = match wording {
        Wording::Plain => refusal.reason as u32,
        _ => BEFORE_PAGE + u32::from(refusal.reason == Reason::OverQuota),
    };
    let pair = &TEMPLATES[masked(index, TEMPLATES.len())];
    let template = &pair[masked(refusal.allows_any_origin.into(), 2)];
    let text: &mut [u8; TEXT_BYTES] = bytemuck::cast_mut(text);
    *text = template.head;
    let length = write_number(text, template.head_length, refusal.retry_after_s);
    if wording == Wording::Unsent {
        return length;
    }

    let start = masked(length, 256);
    if start > MAX_HEAD_BYTES {
        return 0;
    }
    let rest = &mut text[start..];
    if refusal.is_bodiless {
        rest[..END_OF_HEAD.len()].copy_from_slice(END_OF_HEAD);
        return length + END_OF_HEAD.len() as u32;
    }
    rest[..TAIL_BYTES].copy_from_slice(&template.tail);
    let length = length + template.tail_length;
    match wording {
        Wording::Reloading => write_number(text, length, refusal.retry_after_s),
        _ => length,
    }
}

/// Returns where it ends.
#[inline(never)]
fn write_number(text: &mut [u8; TEXT_BYTES], start: u32, number: u32) -> u32 {
    let (mut end, mut power) = (start, 100_000_000);
    while power != 0 {
        // A leading zero is written, and then written over.
        let leading = number / power;
        if let Some(place) = text.get_mut(masked(end, 256)) {
            *place = b'0' + (leading % 10) as u8;
        }
        end += leading.min(1);
        power /= 10;
    }
    end
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::admission::layout::rules::PAGE_BYTES;

    #[test]
    fn the_longest_reply_with_a_page_fits_any_ipv6_path() {
        let refusal = Refusal {
            retry_after_s: 999_999_999,
            allows_any_origin: true,
            ..Refusal::default()
        };
        let text = compose(refusal, Wording::Reloading, &mut [0; TEXT_BYTES / 8]) as usize;
        let headers = 40 + size_of::<super::super::draft::Header>();
        assert!(headers + text + PAGE_BYTES <= 1280);
    }

    proptest! {
        #[test]
        fn a_reply_states_its_wait_and_its_length(
            reason in 0..Reason::ALL.len(),
            digits in 0..9_u32,
            seconds in 1..1_000_000_000_u32,
            is_bodiless: bool,
            allows_any_origin: bool,
        ) {
            let retry_after_s = (seconds / 10_u32.pow(digits)).max(1);
            let refusal = Refusal { retry_after_s, reason: Reason::ALL[reason], is_bodiless, allows_any_origin };
            let mut text = [u64::MAX; TEXT_BYTES / 8];
            let length = compose(refusal, Wording::Plain, &mut text) as usize;
            let (reply, padding) = bytemuck::bytes_of(&text).split_at(length);
            let (head, body) = str::from_utf8(reply).unwrap().split_once("\r\n\r\n").unwrap();

            prop_assert!(padding.iter().all(|byte| *byte == 0));
            let wait = format!("\r\nRetry-After: {retry_after_s}");
            prop_assert!(head.ends_with(&wait));
            prop_assert_eq!(head.contains(" 429 "), refusal.reason == Reason::OverQuota);
            prop_assert_eq!(head.contains("Access-Control-Allow-Origin: *\r\n"), allows_any_origin);
            prop_assert_eq!(body.is_empty(), is_bodiless);
            let stated = format!("Content-Length: {}\r\n", body.len());
            prop_assert!(is_bodiless || head.contains(&stated));
        }
    }
}
