//! Classic TC filters, for kernels without TCX (before Linux 6.6).
//!
//! A filter belongs to the device rather than to a descriptor, so it outlives the daemon with
//! no pin, and is found again by its fixed priority and handle.

use std::mem;

use anyhow::{Result, ensure};
use aya::programs::tc::{self, NlOptions, SchedClassifierLink, TcAttachOptions, TcHandle};
use aya::programs::{Link, SchedClassifier, TcAttachType};

use super::device::Device;
use super::netlink;

/// "th" in ASCII.
const HANDLE: TcHandle = TcHandle::new(0, 0x7468);

#[derive(Clone, Copy)]
pub(super) struct Filter {
    pub side: TcAttachType,
    pub priority: u16,
}

impl Filter {
    /// Adds the filter, or swaps its program between two packets if it is there.
    pub fn set(self, program: &mut SchedClassifier, device: &Device) -> Result<()> {
        // That qdisc would accept an egress filter, and run it on ingress.
        ensure!(
            !netlink::has_ingress_qdisc(device.index)?,
            "it has an `ingress` qdisc, which must give way to `clsact`: see `throttle doctor`"
        );
        let device = &device.name;
        // This fails when the qdisc is there already; any other cause fails the next step too.
        drop(tc::qdisc_add_clsact(device));
        let options = NlOptions {
            priority: self.priority,
            handle: HANDLE,
            classid: None,
        };
        let id =
            match program.attach_with_options(device, self.side, TcAttachOptions::Netlink(options))
            {
                Ok(id) => id,
                Err(_) => program.attach_to_link(self.existing(device)?)?,
            };
        // aya removes a filter when its handle is dropped.
        mem::forget(program.take_link(id)?);
        Ok(())
    }

    pub fn remove(self, device: &str) -> Result<()> {
        Ok(self.existing(device)?.detach()?)
    }

    fn existing(self, device: &str) -> Result<SchedClassifierLink> {
        Ok(SchedClassifierLink::attached(
            device,
            self.side,
            self.priority,
            HANDLE,
            None,
        )?)
    }
}
