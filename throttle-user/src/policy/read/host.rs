//! The keys that only a host's own file may hold. No message here quotes a URL: it may hold a token.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::node::{Node, Read, for_each_key};
use super::sorted;
use crate::policy::busy_page::PageFile;
use crate::policy::draft::ListFile;
use crate::policy::error::quoted;
use crate::policy::limits::{MAX_HOOKS, MAX_LIST_ITEMS};
use crate::policy::{Error, Fleet, Hook, HookAction, HookEvent, Metrics, Verdict, parse};

pub fn list_files(list: Node<'_>, verdict: Verdict, directory: &Path) -> Read<Vec<ListFile>> {
    let file = |item: Node<'_>| {
        Ok(ListFile {
            path: path(item, directory)?,
            verdict,
            named_at: item.at,
        })
    };
    list.items(MAX_LIST_ITEMS)?.into_iter().map(file).collect()
}

pub fn page_file(node: Node<'_>, directory: &Path) -> Read<PageFile> {
    Ok(PageFile {
        path: path(node, directory)?,
        named_at: node.at,
    })
}

pub fn hooks(list: Node<'_>) -> Read<Vec<Hook>> {
    list.items(MAX_HOOKS)?.into_iter().map(hook).collect()
}

fn hook(table: Node<'_>) -> Read<Hook> {
    let (mut on, mut timeout) = (HookEvent::ALL.to_vec(), Duration::from_secs(10));
    let mut actions = Vec::new();
    for_each_key!(table, |node| {
        "on" => on = sorted(node.list(MAX_LIST_ITEMS, parse::keyword)?),
        "command" => actions.push(HookAction::Command(command(node)?)),
        "url" => actions.push(HookAction::Url(node.parse(http_url)?.into())),
        "timeout" => timeout = node.duration()?,
    });
    let [action] = actions
        .try_into()
        .map_err(|_| table.mistake("give either `command` or `url`"))?;
    Ok(Hook {
        on,
        action,
        timeout,
    })
}

fn command(list: Node<'_>) -> Read<Vec<String>> {
    let word = |item: Node<'_>| match item.value.as_str() {
        Some(exact) => Ok(exact.to_owned()),
        None => item.text().map(Into::into),
    };
    let words = list
        .items(MAX_LIST_ITEMS)?
        .into_iter()
        .map(word)
        .collect::<Read<Vec<_>>>()?;
    let is_shell_line = !list.value.is_array() && words.iter().any(|word| word.contains(' '));
    if is_shell_line || words.first().is_none_or(String::is_empty) {
        return Err(
            list.mistake("no shell runs it; write a list like [\"/usr/bin/scale\", \"up\"]")
        );
    }
    Ok(words)
}

pub fn metrics(table: Node<'_>) -> Read<Metrics> {
    // Loopback, since the labels name tenants. The port is OpenTelemetry's for Prometheus.
    let mut listen = SocketAddr::from((Ipv4Addr::LOCALHOST, 9464));
    for_each_key!(table, |node| {
        "listen" => listen = node.parse(listen_address)?,
    });
    Ok(Metrics { listen })
}

fn listen_address(text: &str) -> Result<SocketAddr, Error> {
    let (address, port) = text.rsplit_once(':').unwrap_or(("localhost", text));
    let address = match address {
        "localhost" => Ok(Ipv4Addr::LOCALHOST.into()),
        "" => Ok(Ipv4Addr::UNSPECIFIED.into()),
        _ => parse::address(address),
    };
    address
        .ok()
        .zip(parse::port(port).ok())
        .map(SocketAddr::from)
        .ok_or_else(|| {
            let advice = "write one like \"127.0.0.1:9464\"";
            Error::new(format!(
                "{} is not an address and port; {advice}",
                quoted(text)
            ))
        })
}

pub fn fleet(table: Node<'_>, directory: &Path) -> Read<Fleet> {
    let mut fleet = Fleet::default();
    let endpoints = table.required("etcd")?;
    for_each_key!(table, |node| {
        "etcd" => fleet.etcd = node.list(MAX_LIST_ITEMS, parse::etcd_url)?,
        "prefix" => fleet.prefix = node.parse(parse::key_prefix)?,
        "host" => fleet.host = Some(node.name()?),
        "labels" => fleet.labels = labels(node)?,
        "ca_file" => fleet.ca_file = Some(path(node, directory)?),
        "cert_file" => fleet.cert_file = Some(path(node, directory)?),
        "key_file" => fleet.key_file = Some(path(node, directory)?),
        "user" => fleet.user = Some(node.name()?),
        "password_file" => fleet.password_file = Some(path(node, directory)?),
    });
    fleet.flaw().map_or(Ok(fleet), |(key, flaw)| {
        Err(table.field(key).unwrap_or(endpoints).mistake(flaw))
    })
}

fn labels(table: Node<'_>) -> Read<BTreeMap<String, String>> {
    table
        .fields()?
        .into_iter()
        .map(|node| Ok((node.key.to_owned(), node.name()?)))
        .collect()
}

fn http_url(text: &str) -> Result<reqwest::Url, Error> {
    reqwest::Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| Error::new("this is not a URL; begin it with http:// or https://"))
}

fn path(node: Node<'_>, directory: &Path) -> Read<PathBuf> {
    // Absolute, since commands that run elsewhere take the fleet's files from the daemon.
    std::path::absolute(directory.join(&*node.text()?))
        .map_err(|error| node.mistake(error.to_string()))
}
