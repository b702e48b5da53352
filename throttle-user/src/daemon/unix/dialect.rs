//! The start of a refused request, and the frame around its reply. The first bytes tell HTTP/1,
//! FastCGI and uwsgi apart.

use std::iter;

use throttle_common::admission::protocol::Accept;
use throttle_common::admission::protocol::fastcgi::{
    self, BEGIN_REQUEST, BODY_BYTES, END_REQUEST, HEADER_BYTES, PARAMS, STDIN, STDOUT,
};
use tokio::io::{self, AsyncRead, AsyncReadExt};

/// An exit status of zero, and "request complete".
const COMPLETE: [u8; BODY_BYTES as usize] = [0; _];

#[derive(Debug, PartialEq, Eq)]
pub enum Reading {
    More,
    Request(Request),
    Foreign,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Request {
    pub method: Vec<u8>,
    pub accepts_html: bool,
    /// The others take a reply in HTTP as it is.
    fastcgi_id: Option<u16>,
}

/// With `is_all`, no more will be read, and what is there must do.
pub fn read(bytes: &[u8], is_all: bool) -> Reading {
    let (request, is_whole) = match bytes {
        [fastcgi::VERSION, BEGIN_REQUEST, high, low, ..] => {
            fastcgi(bytes, u16::from_be_bytes([*high, *low]))
        }
        [b'A'..=b'Z', _, _, _, ..] => http(bytes),
        [_, low, high, _, rest @ ..] => uwsgi(rest, u16::from_le_bytes([*low, *high]).into()),
        _ => return Reading::More,
    };
    match request {
        Some(request) if is_whole || is_all => Reading::Request(request),
        Some(_) => Reading::More,
        None => Reading::Foreign,
    }
}

impl Request {
    /// Reads the whole request again, to the end of FastCGI's input. Apache resets the HTTP/2 stream of an
    /// upload that is answered sooner, and some clients then lose the answer.
    pub async fn skip_upload(&self, mut request: impl AsyncRead + Unpin) -> io::Result<()> {
        if self.fastcgi_id.is_none() {
            return Ok(());
        }
        loop {
            let mut header = [0; _];
            request.read_exact(&mut header).await?;
            let (kind, length, padding) = fastcgi_record(header);
            if kind == STDIN && length == 0 {
                return Ok(());
            }
            let mut content = (&mut request).take((length + padding) as u64);
            io::copy(&mut content, &mut io::sink()).await?;
        }
    }

    pub fn frame(&self, http: Vec<u8>) -> Vec<u8> {
        let Some(id) = self.fastcgi_id else {
            return http;
        };
        let record = |kind, content: &[u8]| {
            let header = fastcgi::record_header(kind, id, content.len() as u16);
            [&header, content].concat()
        };
        // Some proxies would pass `Connection` on, and close their own client's connection.
        let text = String::from_utf8_lossy(&http).replacen("HTTP/1.1", "Status:", 1);
        let text = text.replacen("Connection: close\r\n", "", 1);
        [
            record(STDOUT, text.as_bytes()),
            record(STDOUT, &[]),
            record(END_REQUEST, &COMPLETE),
        ]
        .concat()
    }

    fn of_parameters<'a>(parameters: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Self {
        parameters.fold(Self::default(), |mut request, (name, value)| {
            match name {
                b"REQUEST_METHOD" => request.method = value.to_vec(),
                b"HTTP_ACCEPT" => request.accepts_html = names_html(value),
                _ => {}
            }
            request
        })
    }
}

/// Each of the three gives the request so far, unless it is none, and whether its head has ended.
fn http(bytes: &[u8]) -> (Option<Request>, bool) {
    let lines = bytes.split_inclusive(|it| *it == b'\n');
    let mut lines = lines
        .filter(|it| it.ends_with(b"\n"))
        .map(<[u8]>::trim_ascii);
    let method = bytes.split(|it| *it == b' ').next().unwrap_or_default();
    let mut request = Request {
        method: method.to_vec(),
        ..Request::default()
    };
    if lines
        .next()
        .is_some_and(|it| !it.ends_with(b" HTTP/1.1") && !it.ends_with(b" HTTP/1.0"))
    {
        return (None, true);
    }
    for line in lines {
        match line.split_at_checked("accept:".len()) {
            _ if line.is_empty() => return (Some(request), true),
            Some((name, value)) if name.eq_ignore_ascii_case(b"accept:") => {
                request.accepts_html |= names_html(value);
            }
            _ => {}
        }
    }
    (Some(request), false)
}

fn fastcgi(mut bytes: &[u8], id: u16) -> (Option<Request>, bool) {
    let (mut parameters, mut is_whole) = (Vec::new(), false);
    while let Some((header, rest)) = bytes.split_first_chunk() {
        let (kind, length, padding) = fastcgi_record(*header);
        if kind == PARAMS {
            parameters.extend_from_slice(rest.get(..length).unwrap_or(rest));
            is_whole |= length == 0;
        }
        bytes = rest.get(length + padding..).unwrap_or_default();
    }
    let mut rest = &parameters[..];
    let mut request = Request::of_parameters(iter::from_fn(|| {
        let (name, value) = (fastcgi_length(&mut rest)?, fastcgi_length(&mut rest)?);
        Some((rest.split_off(..name)?, rest.split_off(..value)?))
    }));
    request.fastcgi_id = Some(id);
    (Some(request), is_whole)
}

/// Its type, and the lengths of its content and its padding.
fn fastcgi_record(header: [u8; HEADER_BYTES as usize]) -> (u8, usize, usize) {
    let [_, kind, _, _, high, low, padding, _] = header;
    (kind, u16::from_be_bytes([high, low]).into(), padding.into())
}

fn fastcgi_length(bytes: &mut &[u8]) -> Option<usize> {
    let (mut length, mut due) = (0, 0);
    while !fastcgi::read_length(&mut length, &mut due, *bytes.split_off_first()?) {}
    Some(length as usize)
}

/// Its header is any four bytes, so it is known by its first parameter's name.
fn uwsgi(bytes: &[u8], length: usize) -> (Option<Request>, bool) {
    let is_name = |it: &u8| it.is_ascii_graphic();
    if matches!(bytes, [short, long, first, ..] if *short == 0 || *long != 0 || !is_name(first)) {
        return (None, true);
    }
    let mut rest = bytes.get(..length).unwrap_or(bytes);
    let mut text = || {
        let length = rest.split_off(..size_of::<u16>())?;
        rest.split_off(..u16::from_le_bytes([length[0], length[1]]).into())
    };
    let request = Request::of_parameters(iter::from_fn(|| Some((text()?, text()?))));
    let is_whole = bytes.len() >= length;
    (
        Some(request).filter(|it| !is_whole || !it.method.is_empty()),
        is_whole,
    )
}

/// As a browser's request for a page does.
fn names_html(value: &[u8]) -> bool {
    let mut accept = Accept::default();
    accept.begin_value();
    for byte in value.iter().chain(b"\n") {
        if !accept.is_known() {
            accept.read_byte(byte.to_ascii_lowercase());
        }
    }
    accept.is_html()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn record(kind: u8, content: &[u8], padding: u8) -> Vec<u8> {
        let [high, low] = (content.len() as u16).to_be_bytes();
        let header = [fastcgi::VERSION, kind, 0, 7, high, low, padding, 0];
        [&header, content, &vec![0; padding.into()]].concat()
    }

    /// In HTTP, FastCGI and uwsgi.
    fn heads(method: &str, accept: &str, cookie: &str, cut: usize) -> [Vec<u8>; 3] {
        let (mut pairs, mut variables) = (Vec::new(), Vec::new());
        for texts in [
            ["HTTP_COOKIE", cookie],
            ["REQUEST_METHOD", method],
            ["HTTP_ACCEPT", accept],
        ] {
            for text in texts {
                match text.len() {
                    short @ ..128 => pairs.push(short as u8),
                    long => pairs.extend((long as u32 | 1 << 31).to_be_bytes()),
                }
                variables.extend([&(text.len() as u16).to_le_bytes(), text.as_bytes()].concat());
            }
            pairs.extend(texts.concat().bytes());
        }
        let mut fastcgi = record(BEGIN_REQUEST, &[0, 1, 0, 0, 0, 0, 0, 0], 0);
        fastcgi.extend(
            pairs
                .chunks(cut)
                .flat_map(|it| record(PARAMS, it, cut as u8 % 8)),
        );
        fastcgi.extend(record(PARAMS, &[], 0));
        let [low, high] = (variables.len() as u16).to_le_bytes();
        [
            format!("{method} / HTTP/1.0\r\nCookie: {cookie}\r\naccept: {accept}\r\n\r\n").into(),
            fastcgi,
            [&[0, low, high, 0], &variables[..]].concat(),
        ]
    }

    proptest! {
        #[test]
        fn a_head_is_read_once_it_is_whole_and_no_sooner(
            method in "GET|HEAD|POST",
            (accept, is_html) in prop::sample::select(vec![
                ("text/html,*/*;q=0.8", true), ("a/b, TEXT/HTML;q=0.1", true),
                ("text/html;q=0", false), ("*/*", false),
            ]),
            cookie in "[a-z]{0,300}",
            cut in 1..400_usize,
        ) {
            for head in heads(&method, accept, &cookie, cut) {
                for end in 0..head.len() {
                    prop_assert_eq!(read(&head[..end], false), Reading::More);
                }
                prop_assert!(matches!(read(&head[..head.len() - 1], true), Reading::Request(_)));
                let Reading::Request(request) = read(&head, false) else { panic!("{head:?}") };
                prop_assert_eq!((&request.method[..], request.accepts_html), (method.as_bytes(), is_html));
            }
        }

        #[test]
        fn a_damaged_head_is_decided_when_nothing_more_will_come(
            damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..8),
        ) {
            for mut head in heads("GET", "text/html", "a", 20) {
                for (place, byte) in &damage {
                    *place.get_mut(&mut head) = *byte;
                }
                prop_assert_ne!(read(&head, true), Reading::More);
            }
        }
    }

    #[tokio::test]
    async fn only_fastcgi_is_read_to_the_end_of_its_upload() {
        let upload = [
            record(STDIN, &[0; 300], 4),
            record(STDIN, &[5], 7),
            record(STDIN, &[], 0),
        ]
        .concat();
        for head in heads("POST", "*/*", "a", 20) {
            let Reading::Request(request) = read(&head, false) else {
                panic!("{head:?}")
            };
            let whole = [&head[..], &upload].concat();
            for end in head.len()..=whole.len() {
                let is_over = request.skip_upload(&whole[..end]).await.is_ok();
                assert_eq!(is_over, request.fastcgi_id.is_none() || end == whole.len());
            }
        }
    }

    #[test]
    fn other_protocols_are_foreign() {
        let hello = b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03";
        let others: [&[u8]; 4] = [
            b"PRI * HTTP/2.0\r\n\r\n",
            b"PING\r\n",
            b"*1\r\n$4\r\nPING\r\n",
            hello,
        ];
        for start in others {
            assert_eq!(read(start, false), Reading::Foreign, "{start:?}");
        }
    }
}
