//! The object's programs, each verified when it is first needed.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, RwLock, RwLockReadGuard, RwLockWriteGuard};

use anyhow::{Context, Result, bail};
use aya::maps::{Map, MapData};
use aya::programs::{self, BtfTracePoint, ProgramFd, SchedClassifier};
use aya::{Ebpf, TestRun, TestRunOptions, TestRunResult};

use super::support;

#[derive(Clone)]
pub(super) struct Programs(Arc<RwLock<Ebpf>>);

impl Programs {
    pub fn new(ebpf: Ebpf) -> Self {
        Self(Arc::new(RwLock::new(ebpf)))
    }

    pub fn packet_programs(&self) -> Vec<String> {
        self.read()
            .programs()
            .filter(|(_, it)| {
                matches!(
                    it,
                    programs::Program::Xdp(_) | programs::Program::SchedClassifier(_)
                )
            })
            .map(|(name, _)| name.to_owned())
            .collect()
    }

    pub fn descriptor(&self, name: &str) -> Result<ProgramFd> {
        let mut ebpf = self.write();
        let program = ebpf
            .program_mut(name)
            .with_context(|| format!("the object has no program {name}"))?;
        if program.fd().is_err() {
            match program {
                programs::Program::Xdp(program) => program.load(),
                programs::Program::SchedClassifier(program) => program.load(),
                _ => bail!("{name} is neither an XDP nor a TC program"),
            }
            .map_err(support::explain)
            .with_context(|| format!("cannot load {name}"))?;
        }
        Ok(program.fd()?.try_clone()?)
    }

    pub fn with_classifier(
        &self,
        name: &str,
        act: impl FnOnce(&mut SchedClassifier) -> Result<()>,
    ) -> Result<()> {
        act(self
            .write()
            .program_mut(name)
            .context("no such program")?
            .try_into()?)
    }

    pub fn with_tracepoint<T>(
        &self,
        name: &str,
        act: impl FnOnce(&mut BtfTracePoint) -> Result<T>,
    ) -> Result<T> {
        let mut ebpf = self.write();
        act((ebpf.program_mut(name).context("no such program")?).try_into()?)
    }

    pub fn runnable(&self, name: &str) -> Result<Program> {
        self.descriptor(name)?;
        Ok(Program {
            programs: self.clone(),
            name: name.to_owned(),
        })
    }

    pub fn map(&self, name: &str) -> Result<MapData> {
        match self
            .read()
            .map(name)
            .context("the object has no such map")?
        {
            Map::Array(map)
            | Map::ArrayOfMaps(map)
            | Map::HashMap(map)
            | Map::LpmTrie(map)
            | Map::LruHashMap(map)
            | Map::PerCpuArray(map)
            | Map::PerCpuHashMap(map)
            | Map::RingBuf(map) => Ok(MapData::from_fd(map.fd().as_fd().try_clone_to_owned()?)?),
            _ => bail!("maps of its type are not supported"),
        }
    }

    pub fn read(&self) -> RwLockReadGuard<'_, Ebpf> {
        self.0
            .read()
            .expect("nothing panics while it holds the object")
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, Ebpf> {
        self.0
            .write()
            .expect("nothing panics while it holds the object")
    }
}

/// A verified program that any thread can run, with `BPF_PROG_TEST_RUN`.
#[derive(Clone)]
pub struct Program {
    programs: Programs,
    name: String,
}

impl Program {
    /// Runs it once on `packet`, which is at least an Ethernet header, and returns its verdict.
    pub fn run(&self, packet: &[u8]) -> Result<u32> {
        Ok(self
            .run_with(TestRunOptions {
                data_in: Some(packet),
                ..TestRunOptions::new()
            })?
            .return_value)
    }

    pub fn descriptor(&self) -> Result<OwnedFd> {
        let program = self.programs.descriptor(&self.name)?;
        Ok(program.as_fd().try_clone_to_owned()?)
    }

    pub fn run_with(&self, options: TestRunOptions) -> Result<TestRunResult> {
        match self.programs.read().program(&self.name) {
            Some(programs::Program::Xdp(program)) => program.test_run(options),
            Some(programs::Program::SchedClassifier(program)) => program.test_run(options),
            _ => unreachable!("only loaded XDP and TC programs are handed out"),
        }
        .with_context(|| format!("cannot run {}", self.name))
    }
}
