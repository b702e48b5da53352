//! Merges the layers of a policy: fleet, file, flags, run-time changes. Later wins. What is
//! discovered goes under run-time changes, wherever the others leave room.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::document::{Document, read_config};
use super::draft::Draft;
use super::list_file::Loaded;
use super::read::{Mistake, Origin};
use super::validate::{self, Flaw};
use super::{Change, Discovered, Error, Flags, Policy};

/// The lowest layer, as the fleet's store holds it. It has no `Debug`: `config` may hold keys.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FleetLayer {
    pub revision: i64,
    pub config: String,
    /// Made by `fleet block`; never a `Set`.
    pub blocks: Vec<Change>,
}

/// The layers under run-time changes, read, merged and valid. Cheap to clone.
#[derive(Clone, Default)]
pub struct Layers {
    fleet: Option<Document>,
    fleet_blocks: Arc<[Change]>,
    path: Option<PathBuf>,
    file: Option<Document>,
    flags: Flags,
    discovered: Option<Arc<Discovered>>,
    list_files: Loaded,
    merged: Arc<Draft>,
}

impl Layers {
    /// Reads `file` and its list files.
    pub fn load(file: Option<&Path>, flags: &Flags) -> Result<Self, Error> {
        Self {
            path: file.map(Path::to_owned),
            flags: flags.clone(),
            ..Self::default()
        }
        .reload()
    }

    /// The config file, if there is one.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// Reads the file again, and its list files if they have changed.
    pub fn reload(&self) -> Result<Self, Error> {
        let read = |path: &Path| Document::new(path.display().to_string(), &read_config(path)?);
        let file = self.path.as_deref().map(read).transpose()?;
        Self {
            file,
            ..self.clone()
        }
        .merge(Self::refresh_list_files)
    }

    /// The same over another fleet layer. Reads no file.
    pub fn with_fleet(&self, fleet: Option<&FleetLayer>) -> Result<Self, Error> {
        let document = |fleet: &FleetLayer| Document::new("fleet policy", &fleet.config);
        let blocks = fleet.iter().flat_map(|fleet| &fleet.blocks);
        Self {
            fleet: fleet.map(document).transpose()?,
            fleet_blocks: blocks
                .filter(|change| change.prefix().is_some())
                .cloned()
                .collect(),
            ..self.clone()
        }
        .merge(|layers, _| Ok(layers.list_files.clone()))
    }

    /// The same with what `run --auto` has found now. Reads no file.
    pub fn with_discovered(&self, found: Discovered) -> Result<Self, Error> {
        Self {
            discovered: Some(found.into()),
            ..self.clone()
        }
        .merge(|layers, _| Ok(layers.list_files.clone()))
    }

    /// Whether interfaces and services are being found, so that none need be named.
    pub fn discovers(&self) -> bool {
        self.discovered.is_some()
    }

    /// The validated policy with `changes` on top, in order, but for those expired at `now`.
    pub fn policy<'a>(
        &self,
        changes: impl IntoIterator<Item = &'a Change>,
        now: SystemTime,
    ) -> Result<Policy, Error> {
        let mut draft = self.draft(now)?;
        for change in changes
            .into_iter()
            .filter(|change| !change.has_expired(now))
        {
            change.apply(&mut draft)?;
        }
        // The layers are valid by themselves, so their text holds nothing to point at.
        validate::finish(draft).map_err(|flaw| flaw.error)
    }

    /// Like [`Self::policy`], but leaves out the changes that no longer fit, as when the file has
    /// lost their service. Returns the position of each of those, and why.
    pub fn policy_without_misfits<'a>(
        &self,
        changes: impl IntoIterator<Item = &'a Change>,
        now: SystemTime,
    ) -> Result<(Policy, Vec<(usize, Error)>), Error> {
        let mut kept: Vec<(usize, &Change)> = changes.into_iter().enumerate().collect();
        let mut misfits = Vec::new();
        let merge =
            |kept: &[(usize, &Change)]| self.policy(kept.iter().map(|(_, change)| *change), now);
        loop {
            let mut error = match merge(&kept) {
                Ok(policy) => return Ok((policy, misfits)),
                Err(error) if kept.is_empty() => return Err(error),
                Err(error) => error,
            };
            // Bisects for a change that turns a valid run of changes into an invalid one.
            let (mut valid, mut invalid) = (0, kept.len());
            while invalid - valid > 1 {
                let middle = valid.midpoint(invalid);
                match merge(&kept[..middle]) {
                    Ok(_) => valid = middle,
                    Err(earlier) => (invalid, error) = (middle, earlier),
                }
            }
            misfits.push((kept.remove(valid).0, error));
        }
    }

    /// The merge with the fleet's blocks, which expire and so cannot be part of it.
    fn draft(&self, now: SystemTime) -> Result<Draft, Error> {
        let mut draft = Draft::clone(&self.merged);
        for change in self
            .fleet_blocks
            .iter()
            .filter(|change| !change.has_expired(now))
        {
            if change
                .prefix()
                .is_some_and(|prefix| !self.merged.listed_locally.contains(&prefix))
            {
                change.apply(&mut draft)?;
            }
        }
        Ok(draft)
    }

    fn merge(
        mut self,
        list_files: fn(&Self, &Draft) -> Result<Loaded, Error>,
    ) -> Result<Self, Error> {
        let mut draft = Draft::default();
        if let Some(fleet) = &self.fleet {
            fleet.apply(Origin::Fleet, &mut draft)?;
        }
        let mut entries = std::mem::take(&mut draft.policy.lists.entries);
        if let Some(file) = &self.file {
            let directory = self
                .path
                .as_deref()
                .and_then(Path::parent)
                .unwrap_or(Path::new(""));
            file.apply(Origin::File { directory }, &mut draft)?;
        }
        self.flags.apply(&mut draft)?;
        if let Some(discovered) = &self.discovered {
            discovered.apply(&mut draft);
        }
        self.list_files = list_files(&self, &draft)?;

        let lists = &mut draft.policy.lists;
        lists.files = self.list_files.prefixes.clone();
        lists.empty_files = self.list_files.empty_files();
        entries.retain(|prefix, _| lists.exactly(prefix).is_none());
        draft.listed_locally = self
            .fleet_blocks
            .iter()
            .filter_map(Change::prefix)
            .filter(|prefix| lists.exactly(prefix).is_some())
            .collect();
        lists.entries.append(&mut entries);

        validate::finish(draft.clone()).map_err(|flaw| self.place(flaw))?;
        Ok(Self {
            merged: draft.into(),
            ..self
        })
    }

    fn refresh_list_files(&self, draft: &Draft) -> Result<Loaded, Error> {
        let Some(file) = &self.file else {
            return Ok(Loaded::default());
        };
        self.list_files
            .refresh(&draft.list_files)
            .map_err(|mistake| file.place(mistake))
    }

    /// Blames the document that has most of the flaw's path, and the later one of equals.
    fn place(&self, Flaw { path, error }: Flaw) -> Error {
        let found = [&self.fleet, &self.file]
            .into_iter()
            .flatten()
            .map(|document| {
                let (steps, at) = document.find(&path);
                (steps, at, document)
            });
        match found.max_by_key(|(steps, ..)| *steps) {
            Some((1.., at, document)) => document.place(Mistake { at, error }),
            _ => error,
        }
    }
}

impl Policy {
    /// The policy of one file and its list files.
    pub fn read(file: &Path) -> Result<Self, Error> {
        Layers::load(Some(file), &Flags::default())?.policy([], SystemTime::now())
    }

    /// The policy of one config. Its paths are relative to the working directory.
    pub fn parse(config: &str) -> Result<Self, Error> {
        let layers = Layers {
            file: Some(Document::new("config", config)?),
            ..Layers::default()
        };
        layers
            .merge(Layers::refresh_list_files)?
            .policy([], SystemTime::now())
    }

    /// The policy of a config meant for a fleet, which errors call `name`.
    pub fn parse_for_fleet(name: &str, config: &str) -> Result<Self, Error> {
        let layers = Layers {
            fleet: Some(Document::new(name, config)?),
            ..Layers::default()
        };
        layers
            .merge(Layers::refresh_list_files)?
            .policy([], SystemTime::now())
    }
}
