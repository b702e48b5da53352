//! What an interface is and what runs on it, found without touching it.

use anyhow::Result;
use aya::programs::{ProgramInfo, SchedClassifier, TcAttachType, loaded_programs};
use futures_util::{StreamExt, TryStreamExt};
use rtnetlink::Handle;
use rtnetlink::packet_route::link::{LinkAttribute, LinkXdp};
use rtnetlink::packet_route::tc::{TcAttribute, TcFilterBpfOption, TcOption};

use super::device::Device;
use super::hook::Hook;
use super::{netlink, support};

/// The kernel keeps this many bytes of a program's name.
const NAME_BYTES: usize = 15;

#[derive(Debug, Default)]
pub struct Survey {
    pub driver: Option<String>,
    pub mtu: u32,
    pub has_ethernet_header: bool,
    pub xdp: Option<Occupant>,
    pub tc: Vec<Occupant>,
    /// On a kernel without TCX, an `ingress` qdisc keeps the programs from attaching.
    pub qdisc_is_in_the_way: bool,
}

/// A program on one of the interface's hooks.
#[derive(Debug)]
pub struct Occupant {
    pub id: u32,
    /// Only root can read it.
    pub name: Option<String>,
    pub is_ours: bool,
}

impl Survey {
    pub fn of(interface: &str) -> Result<Self> {
        let device = Device::find(interface)?;
        let index = device.index;
        let ((mtu, xdp), mut tc) = netlink::ask(async |netlink| {
            Ok((
                mtu_and_xdp(&netlink, index).await?,
                filters(&netlink, index).await?,
            ))
        })?;
        for side in [TcAttachType::Ingress, TcAttachType::Egress] {
            // This fails without root, and on a kernel without TCX.
            if let Ok((_, programs)) = SchedClassifier::query_tcx(interface, side) {
                tc.extend(programs.iter().map(ProgramInfo::id));
            }
        }
        Ok(Self {
            driver: device.driver(),
            mtu,
            has_ethernet_header: device.has_ethernet_header,
            xdp: xdp.map(|id| Occupant::find(id, &device)),
            tc: tc
                .into_iter()
                .map(|id| Occupant::find(id, &device))
                .collect(),
            qdisc_is_in_the_way: support::lacks_tcx() && netlink::has_ingress_qdisc(index)?,
        })
    }

    pub fn has_our_programs(&self) -> bool {
        self.xdp
            .iter()
            .chain(&self.tc)
            .any(|program| program.is_ours)
    }
}

impl Occupant {
    fn find(id: u32, device: &Device) -> Self {
        let name = loaded_programs()
            .flatten()
            .find(|program| program.id() == id)
            .and_then(|program| program.name_as_str().map(str::to_owned));
        let is_ours = Hook::ALL.into_iter().any(|hook| {
            let mut ours = hook.program(device);
            ours.truncate(NAME_BYTES);
            name == Some(ours)
        });
        Self { id, name, is_ours }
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

/// The programs of the classic TC filters.
async fn filters(netlink: &Handle, index: u32) -> Result<Vec<u32>> {
    let request = || netlink.traffic_filter(index as i32).get();
    let both_sides = request()
        .ingress()
        .execute()
        .chain(request().egress().execute());
    let filters: Vec<_> = both_sides.try_collect().await?;
    let mut ids = Vec::new();
    for attribute in filters.into_iter().flat_map(|filter| filter.attributes) {
        if let TcAttribute::Options(options) = attribute {
            ids.extend(options.iter().filter_map(|option| match option {
                TcOption::Bpf(TcFilterBpfOption::ProgId(id)) => Some(*id),
                _ => None,
            }));
        }
    }
    Ok(ids)
}
