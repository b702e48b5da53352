//! Requests in FastCGI and uwsgi, as web servers write them.

use throttle_common::admission::protocol::Declared;

use crate::cuts::send_whole_and_cut;

pub const REQUEST_ID: u16 = 0x0102;
pub const END_REQUEST: u8 = 3;
pub const STDOUT: u8 = 6;
const BEGIN_REQUEST: u8 = 1;
const PARAMS: u8 = 4;
const STDIN: u8 = 5;

pub type Variables<'a> = [(&'a str, &'a str)];

pub fn record(kind: u8, content: &[u8]) -> Vec<u8> {
    let padding = content.len().wrapping_neg() % 8;
    let (id, length) = (
        REQUEST_ID.to_be_bytes(),
        (content.len() as u16).to_be_bytes(),
    );
    [
        &[1, kind],
        &id,
        &length,
        &[padding as u8, 0],
        content,
        &vec![0; padding],
    ]
    .concat()
}

/// Its streams are cut into records of `record_bytes`.
pub fn fastcgi(variables: &Variables<'_>, body: &[u8], record_bytes: usize) -> Vec<u8> {
    let length = |text: &str| match text.len() as u32 {
        short @ ..0x80 => vec![short as u8],
        long => (long | 1 << 31).to_be_bytes().to_vec(),
    };
    let pairs = variables
        .iter()
        .map(|&(name, value)| [length(name), length(value), name.into(), value.into()].concat());
    let stream = |kind, bytes: &[u8]| -> Vec<u8> {
        let contents = bytes.chunks(record_bytes).chain([&[][..]]);
        contents.flat_map(|it| record(kind, it)).collect()
    };
    let parameters = stream(PARAMS, &pairs.flatten().collect::<Vec<_>>());
    [
        record(BEGIN_REQUEST, &[0, 1, 1, 0, 0, 0, 0, 0]),
        parameters,
        stream(STDIN, body),
    ]
    .concat()
}

pub fn uwsgi(variables: &Variables<'_>, body: &[u8]) -> Vec<u8> {
    let sized = |bytes: &[u8]| [&(bytes.len() as u16).to_le_bytes(), bytes].concat();
    let texts = variables.iter().flat_map(|&(name, value)| [name, value]);
    let block: Vec<u8> = texts.flat_map(|it| sized(it.as_bytes())).collect();
    [
        &[0][..],
        &(block.len() as u16).to_le_bytes(),
        &[0],
        &block,
        body,
    ]
    .concat()
}

/// With its length stated last, where no web server puts it.
pub fn request(
    protocol: Declared,
    variables: &Variables<'_>,
    body: &[u8],
    record_bytes: usize,
) -> Vec<u8> {
    let length = body.len().to_string();
    let variables = [variables, &[("CONTENT_LENGTH", &length)]].concat();
    match protocol {
        Declared::FastCgi => fastcgi(&variables, body, record_bytes),
        _ => uwsgi(&variables, body),
    }
}

pub fn response(protocol: Declared, status: u16) -> Vec<u8> {
    let rest = format!("{status} Any\r\nContent-Length: 2\r\n\r\nok");
    if protocol != Declared::FastCgi {
        return format!("HTTP/1.1 {rest}").into();
    }
    let output = record(STDOUT, format!("Status: {rest}").as_bytes());
    [output, record(STDOUT, b""), record(END_REQUEST, &[0; 8])].concat()
}

/// Any bytes, where `protocol` is declared and where it has to be recognised.
pub fn survives(protocol: Declared, input: &[u8]) {
    for declared in [protocol, Declared::Auto] {
        send_whole_and_cut(declared, input);
    }
}
