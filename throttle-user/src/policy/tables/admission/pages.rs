//! The pages that refused browsers get.

use throttle_common::admission::layout::rules::Page;

use crate::policy::Policy;

/// They ask for nothing more, not even an icon, since that would be refused too.
const START: &str = "<!doctype html><html lang=en>\
    <meta name=viewport content=\"width=device-width,initial-scale=1\">\
    <title>This site is busy</title><link rel=icon href=data:,>\
    <style>:root{color-scheme:light dark}\
    body{font:1.1em/1.5 system-ui,sans-serif;max-width:28em;margin:24vh auto 0;padding:0 1.5em}\
    h1{font-size:1.7em;line-height:1.2;margin:0}p{opacity:.8}</style>\
    <h1>This site is busy</h1>";
const RELOADING: &str = "<p>It has more requests than it can take just now.\
    <p>Keep this page open. It will try again by itself, and let you in when there is room.\n";
const UNSENT: &str = "<p>What you sent was not accepted, and <b>will not be sent again by itself</b>.\
    <p>Wait a moment, then go back and send it again.\n";
/// Where the URL has a fragment, `Refresh` only scrolls to that, and fires this event.
const RELOAD_AT_FRAGMENT: &str = "<script>onpopstate=()=>location.reload()</script>";

pub fn reloading(policy: &Policy) -> Page {
    let html = (policy.busy_page.clone()).unwrap_or_else(|| [START, RELOADING].concat());
    page(&(html + RELOAD_AT_FRAGMENT))
}

/// Never the operator's, which may promise a reload, or cause one.
pub fn unsent() -> Page {
    page(&[START, UNSENT].concat())
}

fn page(html: &str) -> Page {
    let length = html.len();
    let text = format!(
        "\r\nContent-Type: text/html; charset=utf-8\r\nContent-Length: {length}\
         \r\nCache-Control: no-store\r\n\r\n{html}"
    );
    Page::new(text.as_bytes())
}
