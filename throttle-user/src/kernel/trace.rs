//! Has the programs log one client's way through admission.

use std::net::IpAddr;
use std::os::fd::AsFd;
use std::thread;

use anyhow::{Context, Result};
use aya_log::EbpfLogger;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use throttle_common::address::Address;
use throttle_common::admission::layout::settings::Settings;

use super::Kernel;

impl Kernel {
    /// `None` ends the trace of an earlier daemon.
    pub(super) fn trace(&self, client: Option<IpAddr>) -> Result<()> {
        let settings = self.shared_array::<Settings>("ADMISSION")?;
        let address = client.map(Address::from).unwrap_or_default();
        for (word, value) in settings[0].traced.iter().zip(address.words) {
            word.store(value);
        }
        if client.is_none() {
            return Ok(());
        }
        let mut logger = EbpfLogger::init(&mut self.programs.write())
            .context("cannot read the programs' log")?;
        thread::Builder::new().name("trace".into()).spawn(move || {
            loop {
                // An interrupted wait costs one needless look at the ring.
                poll(
                    &mut [PollFd::new(logger.as_fd(), PollFlags::POLLIN)],
                    PollTimeout::NONE,
                )
                .ok();
                logger.flush();
            }
        })?;
        Ok(())
    }
}
