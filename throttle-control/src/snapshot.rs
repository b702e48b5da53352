//! What outlives a restart. The rest is learned again within a second.

use serde::{Deserialize, Serialize};

use crate::{
    Controller, Settings,
    backoff::Backoff,
    controller::Rule,
    estimate::Estimator,
    gauge::Gauge,
    observe::{Findings, Traffic},
};

/// A snapshot is a cache: one of another version is refused, and its owner starts afresh.
const VERSION: u32 = 2;

#[derive(Serialize, Deserialize)]
pub(crate) struct Snapshot {
    version: u32,
    settings: Settings,
    gauge: Gauge,
    clock_s: f64,
    classes: Vec<(u32, Findings)>,
    server: Estimator,
    rule: Rule,
    backoff: Backoff,
}

impl From<Controller> for Snapshot {
    fn from(controller: Controller) -> Self {
        let classes = controller.traffic.classes.iter();
        Self {
            version: VERSION,
            settings: controller.settings,
            gauge: controller.gauge,
            clock_s: controller.traffic.now_s,
            classes: classes.map(|(&id, class)| (id, class.findings())).collect(),
            server: controller.estimator,
            rule: controller.rule,
            backoff: controller.backoff,
        }
    }
}

impl TryFrom<Snapshot> for Controller {
    type Error = String;

    fn try_from(snapshot: Snapshot) -> Result<Self, String> {
        if snapshot.version != VERSION {
            return Err(format!(
                "the snapshot has version {}, not {VERSION}",
                snapshot.version
            ));
        }
        Ok(Self {
            settings: snapshot.settings,
            gauge: snapshot.gauge,
            traffic: Traffic::resume(snapshot.clock_s, snapshot.classes),
            estimator: snapshot.server,
            rule: snapshot.rule,
            backoff: snapshot.backoff,
        })
    }
}
