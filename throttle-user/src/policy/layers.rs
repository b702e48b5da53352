//! Merges the layers of a policy: fleet, file, flags, run-time changes. Later wins. What is
//! discovered goes under run-time changes, wherever the others leave room.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::document::{Document, read_config};
use super::draft::Draft;
use super::error::Mistake;
use super::list_file::{LastGood, Loaded};
use super::read::Origin;
use super::validate::{self, Flaw};
use super::{Change, Discovered, Error, Flags, OwnNetworks, Policy, Verdict};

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
    /// As it was when the file was last read.
    busy_page: Option<Result<String, Error>>,
    own_networks: BTreeSet<IpNet>,
    merged: Arc<Draft>,
}

impl Layers {
    /// Reads `file` and the files that it names. A fault in one of those is only a warning.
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

    /// Reads the file and its page again, and its list files if they have changed.
    pub fn reload(&self) -> Result<Self, Error> {
        let read = |path: &Path| Document::new(path.display().to_string(), &read_config(path)?);
        let file = self.path.as_deref().map(read).transpose()?;
        Self {
            file,
            ..self.clone()
        }
        .read_named_files()
    }

    fn read_named_files(self) -> Result<Self, Error> {
        let mut layers = self.merge(Self::refresh_list_files)?;
        let named = layers.file.as_ref().zip(layers.merged.page_file.as_ref());
        layers.busy_page = named.map(|(file, page)| page.read().map_err(|it| file.place(it)));
        Ok(layers)
    }

    /// Fails for a bad or missing page, or such a list file that `earlier` does not name: whoever
    /// has just named it can mend it, and no block depends on it yet.
    pub fn check_named_files(&self, earlier: &Self) -> Result<(), Error> {
        self.busy_page.clone().transpose()?;
        let mistake = self.list_files.first_mistake(&earlier.list_files);
        match self.file.as_ref().zip(mistake) {
            Some((file, mistake)) => Err(file.place(mistake)),
            None => Ok(()),
        }
    }

    /// Each list file, with the version of it that is in force.
    pub fn last_good(&self) -> impl Iterator<Item = (&Path, Verdict, Option<&LastGood>)> {
        self.list_files.last_good()
    }

    /// The same, where `stored` gives the versions of the list files that were in force before.
    pub fn with_last_good(
        &self,
        stored: impl Fn(&Path, Verdict) -> Option<LastGood>,
    ) -> Result<Self, Error> {
        Self {
            list_files: self.list_files.over(stored),
            ..self.clone()
        }
        .merge(|layers, _| layers.list_files.clone())
    }

    /// The same on a host with these networks, which no list file may block.
    #[must_use]
    pub fn on_host(self, networks: &OwnNetworks) -> Self {
        Self {
            own_networks: networks.prefixes(),
            ..self
        }
    }

    pub fn is_on_host(&self, networks: &OwnNetworks) -> bool {
        networks.prefixes() == self.own_networks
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
        .merge(|layers, _| layers.list_files.clone())
    }

    /// The same with what `run --auto` has found now. Reads no file.
    pub fn with_discovered(&self, found: Discovered) -> Result<Self, Error> {
        Self {
            discovered: Some(found.into()),
            ..self.clone()
        }
        .merge(|layers, _| layers.list_files.clone())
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
        let mut draft = Draft::clone(&self.merged);
        match self.busy_page.clone().transpose() {
            Ok(html) => draft.policy.busy_page = html,
            // A page is no reason to leave a host unprotected.
            Err(error) => {
                let warning = format!("{error}; browsers get the built-in page");
                draft.policy.doubts.insert("busy_page".into(), warning);
            }
        }
        let changes: Vec<_> = changes.into_iter().collect();
        // Keys first, since `allow_wins` bears on the lists.
        (changes.iter()).try_for_each(|change| change.apply_to_keys(&mut draft))?;
        let proxies: Vec<_> = draft.policy.all_proxies().copied().collect();
        draft.policy.lists.spare(&self.own_networks, &proxies);
        for change in self.listings(changes, now) {
            change.apply_to_lists(&mut draft.policy.lists);
        }
        // The layers are valid by themselves, so their text holds nothing to point at.
        validate::finish(draft).map_err(|flaw| flaw.error)
    }

    /// The policy with no changes, unless a file that it names is bad or missing.
    pub fn sound_policy(&self) -> Result<Policy, Error> {
        self.check_named_files(&Self::default())?;
        self.policy([], SystemTime::now())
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

    /// What [`Self::policy`] would give, from an `earlier` result of it. Only listings of the
    /// `touched` prefixes may have come, gone or expired since. It merges just what overlaps those.
    pub fn policy_from<'a>(
        &self,
        earlier: &Policy,
        touched: &[IpNet],
        changes: impl IntoIterator<Item = &'a Change>,
        now: SystemTime,
    ) -> Result<Policy, Error> {
        let overlaps =
            |prefix: &IpNet| (touched.iter()).any(|it| it.contains(prefix) || prefix.contains(it));
        let mut policy = earlier.clone();
        let mut entries = std::mem::take(&mut policy.lists.entries);
        let configured = self.merged.policy.lists.entries.iter();
        policy
            .lists
            .entries
            .extend(configured.filter(|(prefix, _)| overlaps(prefix)));
        for change in self.listings(changes, now) {
            if change.prefix().is_some_and(|prefix| overlaps(&prefix)) {
                change.apply_to_lists(&mut policy.lists);
            }
        }
        for outer in touched {
            let within = entries.range(outer..).map(|(prefix, _)| *prefix);
            for prefix in within
                .take_while(|it| outer.contains(it))
                .collect::<Vec<_>>()
            {
                entries.remove(&prefix);
            }
        }
        entries.extend(&policy.lists.entries);
        policy.lists.entries = entries;
        validate::check_sizes(&policy).map_err(|flaw| flaw.error)?;
        Ok(policy)
    }

    /// The fleet's blocks, which expire and so cannot be part of the merge, and then `changes`.
    fn listings<'a, 'b: 'a>(
        &'a self,
        changes: impl IntoIterator<Item = &'b Change>,
        now: SystemTime,
    ) -> impl Iterator<Item = &'a Change> {
        let is_local = |prefix| self.merged.listed_locally.contains(&prefix);
        let of_fleet = self
            .fleet_blocks
            .iter()
            .filter(move |it| !it.prefix().is_some_and(is_local));
        (of_fleet.chain(changes.into_iter().map(|it| -> &'a Change { it })))
            .filter(move |it| !it.has_expired(now))
    }

    fn merge(mut self, list_files: fn(&Self, &Draft) -> Loaded) -> Result<Self, Error> {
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
        self.list_files = list_files(&self, &draft);

        let lists = &mut draft.policy.lists;
        lists.files = self.list_files.prefixes.clone();
        lists.file_faults = self.list_files.faults();
        entries.retain(|prefix, listing| {
            let beats_files = listing.verdict == Verdict::Allow;
            lists.exactly(prefix).is_none() || beats_files && !lists.entries.contains_key(prefix)
        });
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

    fn refresh_list_files(&self, draft: &Draft) -> Loaded {
        self.list_files.refresh(&draft.list_files)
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
        Layers::load(Some(file), &Flags::default())?.sound_policy()
    }

    /// The policy of one config. Its paths are relative to the working directory.
    pub fn parse(config: &str) -> Result<Self, Error> {
        let layers = Layers {
            file: Some(Document::new("config", config)?),
            ..Layers::default()
        };
        layers.read_named_files()?.sound_policy()
    }

    /// The policy of a config meant for a fleet, which errors call `name`.
    pub fn parse_for_fleet(name: &str, config: &str) -> Result<Self, Error> {
        let layers = Layers {
            fleet: Some(Document::new(name, config)?),
            ..Layers::default()
        };
        layers.merge(Layers::refresh_list_files)?.sound_policy()
    }
}
