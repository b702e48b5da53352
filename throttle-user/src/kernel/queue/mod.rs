//! The daemon's end of the holding queue: frames that the programs park, and the way back.

mod tap;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use nix::errno::Errno;
use nix::net::if_::if_nametoindex;
use nix::poll::{PollFd, PollFlags, ppoll};
use throttle_common::admission::flow::FLOW_BYTES;
use throttle_common::admission::layout::budgets::Pool;
use throttle_common::admission::layout::flow::{FlowHead, FlowKey};
use throttle_common::admission::layout::settings::Settings;
use throttle_common::packet::{self, Bytes, Link, Ports};

pub use self::tap::Frame;
use self::tap::Tap;
use super::{Kernel, SharedArray, Table};

/// While this value lives, the programs park requests that find their pool full.
pub struct Parking {
    tap: Tap,
    flows: Table<FlowKey, [u8; FLOW_BYTES]>,
    wakes: RingBuf<MapData>,
    pools: SharedArray<Pool>,
    settings: SharedArray<Settings>,
}

impl Parking {
    /// Forgets the queue of a daemon that crashed. Its frames went with it, and their clients
    /// send them again.
    pub fn reset(kernel: &Kernel) -> Result<()> {
        kernel.shared_array::<Settings>("ADMISSION")?[0]
            .queue_ifindex
            .store(0);
        for pool in kernel.shared_array::<Pool>("POOLS")?.iter() {
            pool.queued.store(0);
        }
        Ok(())
    }

    pub fn open(kernel: &Kernel) -> Result<Self> {
        let parking = Self {
            tap: Tap::create()?,
            flows: kernel.table("FLOWS")?,
            wakes: kernel.map("QUEUE_WAKES")?.try_into()?,
            pools: kernel.shared_array("POOLS")?,
            settings: kernel.shared_array("ADMISSION")?,
        };
        kernel.attach_release(parking.tap.name())?;
        let index = if_nametoindex(parking.tap.name())?;
        parking.settings[0].queue_ifindex.store(index.into());
        Ok(parking)
    }

    /// Nothing more is parked: a frame that is sent back is admitted or refused.
    pub fn close(&self) {
        self.settings[0].queue_ifindex.store(0);
    }

    pub fn pools(&self) -> &[Pool] {
        &self.pools
    }

    /// Sleeps until a frame comes, a slot frees, `interrupt` is readable or `timeout` passes.
    pub fn wait(&mut self, interrupt: BorrowedFd<'_>, timeout: Duration) -> io::Result<()> {
        let sources = [self.tap.as_fd(), self.wakes.as_fd(), interrupt];
        let mut sources = sources.map(|source| PollFd::new(source, PollFlags::POLLIN));
        match ppoll(&mut sources, Some(timeout.into()), None) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
        while self.wakes.next().is_some() {}
        Ok(())
    }

    /// The next parked frame, with its flow. Frames whose client has gone are passed over, as is
    /// the host's own chatter on the device.
    pub fn receive(&mut self) -> io::Result<Option<(Frame, FlowHead)>> {
        while let Some(frame) = self.tap.receive()? {
            if let Some(key) = flow_of(frame.ethernet())
                && let Some(flow) = self.flows.get(&key)?
                && let Some(head) = flow[..].read::<FlowHead>(0)
                && head.parked_until_ns != 0
            {
                return Ok(Some((frame, head)));
            }
        }
        Ok(None)
    }

    /// Hands a frame to the programs, which admit it, refuse it or park it again.
    pub fn send_back(&self, frame: &Frame) -> io::Result<()> {
        self.tap.send(frame)
    }
}

impl Drop for Parking {
    fn drop(&mut self) {
        self.close();
    }
}

fn flow_of(frame: &[u8]) -> Option<FlowKey> {
    let packet = packet::parse(frame, Link::Ethernet).ok()?;
    let ports: Ports = frame.read(packet.transport_offset)?;
    Some(FlowKey {
        client: packet.source,
        server: packet.destination,
        client_port: ports.source(),
        server_port: ports.destination(),
        is_outbound: 0,
    })
}
