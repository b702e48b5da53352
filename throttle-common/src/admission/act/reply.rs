//! The text of the kernel's HTTP replies, and their budget.

use crate::admission::layout::records::Refusal;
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

/// A reply, cut where the seconds of `Retry-After` go.
#[repr(C, align(8))]
struct Template {
    head: [u8; TEXT_BYTES],
    tail: [u8; TAIL_BYTES],
    head_length: u32,
    tail_length: u32,
}

macro_rules! template {
    ($status:literal, $fields:literal, $body_length:literal, $body:literal) => {{
        const HEAD: &str = concat!(
            "HTTP/1.1 ",
            $status,
            "\r\nContent-Type: text/plain\r\nContent-Length: ",
            $body_length,
            $fields,
            "\r\nConnection: close\r\nRetry-After: "
        );
        const TAIL: &str = concat!("\r\n\r\n", $body);
        assert!($body.len() == $body_length && HEAD.len() + 9 < MAX_HEAD_BYTES);
        Template {
            head: crate::padded(HEAD.as_bytes()),
            tail: crate::padded(TAIL.as_bytes()),
            head_length: HEAD.len() as u32,
            tail_length: TAIL.len() as u32,
        }
    }};
}

/// Without and with the fields that let a page of another origin read it.
macro_rules! templates {
    ($status:literal, $body_length:literal, $body:literal) => {
        [
            template!($status, "", $body_length, $body),
            template!(
                $status,
                "\r\nAccess-Control-Allow-Origin: *\r\nAccess-Control-Expose-Headers: Retry-After",
                $body_length,
                $body
            ),
        ]
    };
}

/// By [`Reason`](crate::admission::layout::records::Reason).
static TEMPLATES: [[Template; 2]; 6] = [
    templates!("503 Service Unavailable", 12, "server busy\n"),
    templates!("429 Too Many Requests", 16, "over your quota\n"),
    templates!("503 Service Unavailable", 26, "server busy: switched off\n"),
    templates!(
        "503 Service Unavailable",
        27,
        "server busy: asked to wait\n"
    ),
    templates!("503 Service Unavailable", 21, "too many connections\n"),
    templates!("403 Forbidden", 8, "blocked\n"),
];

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

/// Returns the length.
#[inline(never)]
pub fn compose(refusal: Refusal, text: &mut Text) -> u32 {
    let Some(pair) = TEMPLATES.get(masked(refusal.reason as u32, 8)) else {
        return 0;
    };
    let template = &pair[masked(refusal.allows_any_origin.into(), 2)];
    let text: &mut [u8; TEXT_BYTES] = bytemuck::cast_mut(text);
    *text = template.head;

    let mut length = template.head_length;
    let mut power = 100_000_000;
    while power != 0 {
        // A leading zero is written, and then written over.
        let leading = refusal.retry_after_s / power;
        if let Some(place) = text.get_mut(masked(length, 256)) {
            *place = b'0' + (leading % 10) as u8;
        }
        length += leading.min(1);
        power /= 10;
    }

    let start = masked(length, 256);
    if start > MAX_HEAD_BYTES {
        return 0;
    }
    let rest = &mut text[start..];
    if refusal.is_bodiless {
        rest[..END_OF_HEAD.len()].copy_from_slice(END_OF_HEAD);
        length + END_OF_HEAD.len() as u32
    } else {
        rest[..TAIL_BYTES].copy_from_slice(&template.tail);
        length + template.tail_length
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::admission::layout::records::Reason;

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
            let length = compose(refusal, &mut text) as usize;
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
