//! The thread that finds cgroups and what they may use. Either can take too long for a tick.

use std::sync::mpsc::{self, Receiver, Sender};
use std::{io, thread};

use anyhow::Result;

use crate::kernel::cgroup::{Allowance, Cgroup, Meter};

pub struct Survey {
    pub cgroup: Cgroup,
    pub meter: Meter,
    pub allowance: Allowance,
}

/// The thread ends when this is dropped.
pub struct Surveyor {
    orders: Sender<(u64, Option<Cgroup>)>,
    surveys: Receiver<(u64, Result<Survey>)>,
}

impl Surveyor {
    pub fn spawn() -> io::Result<Self> {
        let ((orders, queue), (results, surveys)) = (mpsc::channel(), mpsc::channel());
        thread::Builder::new()
            .name("cgroups".into())
            .spawn(move || {
                for (id, known) in queue {
                    results.send((id, survey(id, known))).ok();
                }
            })?;
        Ok(Self { orders, surveys })
    }

    /// `known` spares it the search.
    pub fn order(&self, id: u64, known: Option<Cgroup>) {
        self.orders.send((id, known)).ok();
    }

    pub fn finished(&self) -> impl Iterator<Item = (u64, Result<Survey>)> {
        self.surveys.try_iter()
    }
}

fn survey(id: u64, known: Option<Cgroup>) -> Result<Survey> {
    let cgroup = known.map_or_else(|| Cgroup::of_server(id), Ok)?;
    Ok(Survey {
        meter: cgroup.meter()?,
        allowance: cgroup.allowance(),
        cgroup,
    })
}
