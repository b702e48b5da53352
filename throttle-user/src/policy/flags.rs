//! The layer that `throttle run` takes from its command line.

use super::draft::{Draft, ServiceDraft, default_service_name};
use super::error::quoted;
use super::{Direction, Error, Service, Transport, parse, read};

#[derive(Clone, Debug, Default, PartialEq, Eq, clap::Args)]
pub struct Flags {
    /// Attach to this interface; may be repeated
    #[arg(long = "interface", short, value_name = "NAME", value_delimiter = ',')]
    pub interfaces: Vec<String>,
    /// Protect a service, such as 8080/http or 10.0.0.1:5432/tcp; may be repeated
    #[arg(long, value_name = "[ADDRESS:]PORT[/PROTOCOL]", value_delimiter = ',')]
    pub protect: Vec<String>,
    /// Count every verdict, but pass everything
    #[arg(long)]
    pub dry_run: bool,
}

impl Flags {
    pub(super) fn apply(&self, draft: &mut Draft) -> Result<(), Error> {
        if !self.interfaces.is_empty() {
            let names = self
                .interfaces
                .iter()
                .map(|name| parse::interface(name.trim()));
            let names = names
                .collect::<Result<_, _>>()
                .map_err(|error| error.within("--interface"))?;
            draft.policy.interfaces = read::distinct(names);
        }
        draft.policy.dry_run |= self.dry_run;
        self.protect.iter().try_for_each(|target| {
            protect(target, draft)
                .map_err(|error| error.within(format!("--protect {}", quoted(target))))
        })
    }
}

/// A service that a lower layer has on that port keeps its name and its settings.
fn protect(target: &str, draft: &mut Draft) -> Result<(), Error> {
    let (socket, protocol) = match target.split_once('/') {
        Some((socket, protocol)) => (socket, Some(parse::protocol(protocol.trim())?)),
        None => (target, None),
    };
    let (address, port) = match socket.rsplit_once(':') {
        Some(("", port)) => (None, port),
        Some((address, port)) => (Some(parse::address(address)?), port),
        None => (None, socket),
    };
    let (address, port) = (
        address.filter(|address| !address.is_unspecified()),
        parse::port(port)?,
    );
    let lower = draft
        .services
        .iter_mut()
        .map(|draft| &mut draft.service)
        .find(|service| {
            (service.direction, service.address, service.port)
                == (Direction::Inbound, address, port)
                && Transport::of(service.protocol) == Transport::of(protocol.unwrap_or_default())
        });
    if let Some(service) = lower {
        service.protocol = protocol.unwrap_or(service.protocol);
    } else {
        let protocol = protocol.unwrap_or_default();
        let name = default_service_name(protocol, address, port);
        let service = Service {
            name,
            port,
            address,
            protocol,
            ..Service::default()
        };
        draft.services.push(ServiceDraft {
            service,
            ..ServiceDraft::default()
        });
    }
    Ok(())
}
