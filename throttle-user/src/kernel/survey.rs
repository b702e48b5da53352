//! What an interface is and what runs on it, found without touching it.

use std::io;

use anyhow::Result;
use aya::programs::loaded_programs;
use futures_util::TryStreamExt;
use rtnetlink::Handle;
use rtnetlink::packet_route::link::{LinkAttribute, LinkXdp};
use rtnetlink::packet_route::tc::{TcAttribute, TcFilterBpfOption, TcOption};

use super::device::Device;
use super::hook::{Hook, LAST_FILTER_PRIORITY};
use super::link::{self, Point};
use super::netlink;

/// The kernel keeps this many bytes of a program's name.
const NAME_BYTES: usize = 15;

#[derive(Debug, Default)]
pub struct Survey {
    pub driver: Option<String>,
    pub mtu: u32,
    pub has_ethernet_header: bool,
    pub xdp: Option<AttachedProgram>,
    /// Each in the order in which they run.
    pub ingress: Vec<AttachedProgram>,
    pub egress: Vec<AttachedProgram>,
    /// `None` if the kernel will not say, as without root.
    pub has_tcx: Option<bool>,
    /// On a kernel without TCX, this qdisc keeps the programs from attaching.
    pub has_ingress_qdisc: bool,
}

/// A program on one of the interface's hooks.
#[derive(Debug)]
pub struct AttachedProgram {
    pub id: u32,
    /// Only root can read it.
    pub name: Option<String>,
    pub is_ours: bool,
    /// Of a classic filter. TCX links have none, and run before all filters.
    pub priority: Option<u16>,
}

impl AttachedProgram {
    pub fn label(&self) -> String {
        match &self.name {
            Some(name) if !name.is_empty() => format!("program {} ({name})", self.id),
            _ => format!("program {}", self.id),
        }
    }
}

impl Survey {
    pub fn of(interface: &str) -> Result<Self> {
        let device = Device::find(interface)?;
        let index = device.index;
        let (mtu, xdp) = netlink::ask(async |netlink| mtu_and_xdp(&netlink, index).await)?;
        let side = |point| -> Result<Vec<AttachedProgram>> {
            let links = link::programs_at(index, point).unwrap_or_default();
            let filters = netlink::ask(async |netlink| filters(&netlink, index, point).await)?;
            let all = (links.into_iter().map(|id| (id, None))).chain(filters);
            Ok(all
                .map(|(id, priority)| AttachedProgram::find(id, priority, &device))
                .collect())
        };
        Ok(Self {
            driver: device.driver(),
            mtu,
            has_ethernet_header: device.has_ethernet_header,
            xdp: xdp.map(|id| AttachedProgram::find(id, None, &device)),
            ingress: side(Point::TcxIngress)?,
            egress: side(Point::TcxEgress)?,
            // Distributions backport TCX, so the version would not tell.
            has_tcx: match link::programs_at(index, Point::TcxIngress) {
                Ok(_) => Some(true),
                Err(error) => (error.kind() == io::ErrorKind::InvalidInput).then_some(false),
            },
            has_ingress_qdisc: netlink::has_ingress_qdisc(index)?,
        })
    }

    pub fn has_our_programs(&self) -> bool {
        (self.xdp.iter().chain(&self.ingress).chain(&self.egress)).any(|program| program.is_ours)
    }

    /// Others' TC programs that run before ours, or would if ours were attached now.
    pub fn ahead_of_ours(&self) -> Vec<&AttachedProgram> {
        let mut ahead = Vec::new();
        for side in [&self.ingress, &self.egress] {
            let before_ours = match side.iter().rposition(|program| program.is_ours) {
                Some(last) => last,
                None if self.has_tcx == Some(true) => 0,
                None => side.partition_point(|it| it.priority <= Some(LAST_FILTER_PRIORITY)),
            };
            ahead.extend(side[..before_ours].iter().filter(|it| !it.is_ours));
        }
        ahead
    }
}

impl AttachedProgram {
    fn find(id: u32, priority: Option<u16>, device: &Device) -> Self {
        let name = loaded_programs()
            .flatten()
            .find(|program| program.id() == id)
            .and_then(|program| program.name_as_str().map(str::to_owned));
        let is_ours = Hook::ALL.into_iter().any(|hook| {
            let mut ours = hook.program(device);
            ours.truncate(NAME_BYTES);
            name == Some(ours)
        });
        Self {
            id,
            name,
            is_ours,
            priority,
        }
    }
}

async fn mtu_and_xdp(netlink: &Handle, index: u32) -> Result<(u32, Option<u32>)> {
    let link = netlink
        .link()
        .get()
        .match_index(index)
        .execute()
        .try_next()
        .await?;
    let (mut mtu, mut xdp) = (0, None);
    for attribute in link.into_iter().flat_map(|link| link.attributes) {
        match attribute {
            LinkAttribute::Mtu(bytes) => mtu = bytes,
            LinkAttribute::Xdp(fields) => {
                xdp = fields.iter().find_map(|field| match field {
                    LinkXdp::DrvProgId(id) | LinkXdp::SkbProgId(id) => Some(*id),
                    _ => None,
                });
            }
            _ => {}
        }
    }
    Ok((mtu, xdp))
}

/// The programs of the classic TC filters, with their priorities.
async fn filters(netlink: &Handle, index: u32, point: Point) -> Result<Vec<(u32, Option<u16>)>> {
    let request = netlink.traffic_filter(index as i32).get();
    let request = if point == Point::TcxEgress {
        request.egress()
    } else {
        request.ingress()
    };
    let filters: Vec<_> = request.execute().try_collect().await?;
    let mut found = Vec::new();
    for filter in filters {
        let priority = Some((filter.header.info >> 16) as u16);
        for attribute in filter.attributes {
            if let TcAttribute::Options(options) = attribute {
                found.extend(options.iter().filter_map(|option| match option {
                    TcOption::Bpf(TcFilterBpfOption::ProgId(id)) => Some((*id, priority)),
                    _ => None,
                }));
            }
        }
    }
    Ok(found)
}
