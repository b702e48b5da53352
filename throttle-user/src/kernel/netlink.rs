//! Questions to the kernel's routing socket.

use std::{panic, thread};

use anyhow::Result;
use futures_util::TryStreamExt;
use rtnetlink::Handle;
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

/// Whether the device has the old `ingress` qdisc where `clsact` would go.
pub(super) fn has_ingress_qdisc(ifindex: u32) -> Result<bool> {
    let qdiscs: Vec<TcMessage> =
        ask(async |netlink| Ok(netlink.qdisc().get().execute().try_collect().await?))?;
    let kind = TcAttribute::Kind("ingress".to_owned());
    Ok((qdiscs.iter())
        .any(|qdisc| qdisc.header.index == ifindex as i32 && qdisc.attributes.contains(&kind)))
}
