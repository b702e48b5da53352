//! Questions to the kernel's routing socket.

use std::{panic, thread};

use anyhow::Result;
use futures_util::TryStreamExt;
use rtnetlink::Handle;
use rtnetlink::packet_route::route::{RouteAttribute, RouteMessage};
use rtnetlink::packet_route::tc::{TcAttribute, TcMessage};

/// Blocks until `question` is answered. It has a thread of its own, so the caller may be async.
pub(super) fn ask<T: Send>(question: impl AsyncFnOnce(Handle) -> Result<T> + Send) -> Result<T> {
    let converse = || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_io()
            .build()?;
        runtime.block_on(async {
            let (connection, handle, _) = rtnetlink::new_connection()?;
            tokio::spawn(connection);
            question(handle).await
        })
    };
    thread::scope(|scope| scope.spawn(converse).join())
        .unwrap_or_else(|cause| panic::resume_unwind(cause))
}

/// The indexes of the devices that have a default route, in either family.
pub fn default_devices() -> Result<Vec<u32>> {
    let any_family = RouteMessage::default();
    let routes: Vec<RouteMessage> = ask(async |netlink| {
        Ok(netlink
            .route()
            .get(any_family)
            .execute()
            .try_collect()
            .await?)
    })?;
    let defaults = routes
        .into_iter()
        .filter(|it| it.header.destination_prefix_length == 0);
    let devices = defaults
        .flat_map(|it| it.attributes)
        .flat_map(|attribute| match attribute {
            RouteAttribute::Oif(device) => vec![device],
            RouteAttribute::MultiPath(hops) => hops.iter().map(|it| it.interface_index).collect(),
            _ => Vec::new(),
        });
    Ok(devices.collect())
}

/// Whether the device has the old `ingress` qdisc where `clsact` would go.
pub(super) fn has_ingress_qdisc(ifindex: u32) -> Result<bool> {
    let qdiscs: Vec<TcMessage> =
        ask(async |netlink| Ok(netlink.qdisc().get().execute().try_collect().await?))?;
    let kind = TcAttribute::Kind("ingress".to_owned());
    Ok((qdiscs.iter())
        .any(|qdisc| qdisc.header.index == ifindex as i32 && qdisc.attributes.contains(&kind)))
}
