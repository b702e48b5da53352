//! The tracepoint that sees servers read their requests, and what it writes.

use anyhow::{Context, Result};
use aya::Btf;
use aya::programs::tp_btf::BtfTracePointLink;
use throttle_common::admission::layout::reads::{PROGRAM, Read, TRACEPOINT};
use throttle_common::admission::slots::Ticket;
use throttle_common::atomic::Word;

use crate::kernel::programs::Programs;
use crate::kernel::{Kernel, SharedArray, support};

pub struct Reads {
    programs: Programs,
    entries: SharedArray<Read>,
    of_slots: SharedArray<Word>,
    readers: SharedArray<Word>,
}

/// The tracepoint runs until this is dropped. It has no pin, since only a daemon uses what it writes.
pub struct ReadWatch(#[expect(dead_code, reason = "held until dropped")] BtfTracePointLink);

impl Reads {
    pub fn open(kernel: &Kernel) -> Result<Self> {
        Ok(Self {
            programs: kernel.programs.clone(),
            entries: kernel.shared_array("READS")?,
            of_slots: kernel.shared_array("SLOT_READS")?,
            readers: kernel.shared_array("READERS")?,
        })
    }

    /// Fails, saying why, unless this kernel accepts the program. Attaches nothing.
    pub fn verify(&self) -> Result<()> {
        self.programs.with_tracepoint(PROGRAM, |program| {
            if program.fd().is_err() {
                let types = Btf::from_sys_fs().context("the kernel's BTF cannot be read")?;
                (program.load(TRACEPOINT, &types)).map_err(support::explain)?;
            }
            Ok(())
        })
    }

    pub fn watch(&self) -> Result<ReadWatch> {
        self.verify()?;
        self.programs.with_tracepoint(PROGRAM, |program| {
            let link = (program.attach()).context("cannot attach to the kernel's tracepoint")?;
            Ok(ReadWatch(program.take_link(link)?))
        })
    }

    /// Whether no read has been noted since the latest byte of the request that holds `ticket`.
    pub fn is_unread(&self, ticket: Ticket) -> bool {
        let index = self.of_slots[ticket.index() as usize].load();
        (self.entries.get(index as usize)).is_some_and(|it| it.is_unread(ticket.0))
    }

    /// The id of the cgroup that last read one of the pool's requests, if any did since the last call.
    pub fn take_reader(&self, pool: u16) -> Option<u64> {
        Some(self.readers[usize::from(pool)].swap(0)).filter(|&id| id != 0)
    }
}
