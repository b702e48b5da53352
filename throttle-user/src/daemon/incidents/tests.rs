//! Readings in, incidents out, in virtual time.

use std::fs;

use super::archive::KEPT;
use super::timeline::MAX_POINTS;
use super::*;
use crate::api::Status;
use crate::api::admission::{Class, ClientRequests, Grounds, Pool, Service, Signal};

const CAPACITY: u64 = 100;
const REGULAR_PER_SECOND: u64 = 20;

/// One pool, with a regular client and a loud one that is refused what does not fit.
struct Rig {
    tracker: Tracker,
    status: Status,
    clients: [ClientRequests; 2],
    ended: Vec<Incident>,
}

impl Rig {
    fn new() -> Self {
        let mut status = Status::default();
        status.admission.services.push(Service::default());
        status.admission.pools.push(Pool {
            capacity_per_second: Some(CAPACITY as f64),
            ..Pool::default()
        });
        Self {
            tracker: Tracker::new("host".to_owned(), 1),
            status,
            clients: ["regular", "loud"].map(|name| ClientRequests {
                client: name.into(),
                ..ClientRequests::default()
            }),
            ended: Vec::new(),
        }
    }

    fn run(&mut self, seconds: u64, loud_per_second: u64) -> &mut Self {
        let offered = REGULAR_PER_SECOND + loud_per_second;
        let refused = offered.saturating_sub(CAPACITY);
        for _ in 0..seconds {
            self.status.time += Duration::from_secs(1);
            let report = &mut self.status.admission;
            report.pools[0].offered_per_second = offered as f64;
            report.pools[0].shedding = refused > 0;
            report.pools[0].visits.admitted += REGULAR_PER_SECOND;
            report.pools[0].visits.turned_away += refused;
            report.services[0].admitted += offered - refused;
            report.services[0].refused.busy += refused;
            let [regular, loud] = &mut self.clients;
            regular.requests += REGULAR_PER_SECOND;
            loud.requests += loud_per_second;
            loud.refused += refused;
            (self.ended).extend(self.tracker.read(&self.status, &self.clients, 1.0));
        }
        self
    }

    fn restart(&mut self, after_seconds: u64) -> &mut Self {
        let unfinished = self.tracker.ongoing().next().unwrap().clone();
        self.status.time += Duration::from_secs(after_seconds);
        self.tracker = Tracker::new("host".to_owned(), 2);
        (self.ended).extend(self.tracker.resume(unfinished, self.status.time));
        self
    }

    fn lengths(&self) -> Vec<u64> {
        self.ended
            .iter()
            .map(|it| it.summary.seconds as u64)
            .collect()
    }
}

#[test]
fn a_surge_becomes_one_record_of_its_size_and_its_cause() {
    let mut rig = Rig::new();
    rig.run(100, 10).run(20, 230).run(100, 10);
    let [
        Incident {
            summary,
            clients,
            points,
            ..
        },
    ] = &rig.ended[..]
    else {
        panic!("{:?}", rig.ended);
    };
    let times = [summary.started, summary.ended.unwrap()];
    assert_eq!(times.map(Timestamp::as_second), [100, 120]);
    assert_eq!((summary.requests, summary.refused), (5000, 3000));
    let visits = summary.visits.unwrap();
    assert_eq!((visits.served_wholly(), visits.turned_away), (400, 3000));
    assert_eq!(summary.demand_over_capacity(), Some(2.5));
    assert_eq!(summary.more_instances, Some(2));
    let rates: Vec<_> = (clients.iter())
        .map(|it| {
            (
                &*it.name,
                it.before_per_second,
                it.during_per_second,
                it.refused,
            )
        })
        .collect();
    let expected = [
        ("loud", Some(10.0), 230.0, 3000),
        ("regular", Some(20.0), 20.0, 0),
    ];
    assert_eq!(rates, expected);
    assert!(points[0].second < -10.0 && points.last().unwrap().second > 25.0);
}

#[test]
fn an_incident_keeps_its_first_cause_and_the_times_of_its_pool_and_classes() {
    let mut rig = Rig::new();
    for (second, queue_ms) in (1..).zip([0.0, 0.0, 900.0, 30.0, 30.0]) {
        let (pool, times) = (
            &mut rig.status.admission.pools[0],
            [queue_ms, 20.0, 5.0].map(Some).into(),
        );
        let class = Class {
            admitted: 100 * second,
            times,
            ..Class::default()
        };
        (pool.times, pool.signal, pool.classes) = (times, Signal::Socket, [class].into());
        pool.cause = Some(Grounds {
            message: format!("in second {second}").into(),
            ..Grounds::default()
        });
        rig.run(1, if queue_ms > 0.0 { 200 } else { 0 });
    }
    let Incident {
        summary, classes, ..
    } = &rig.run(11, 0).ended[0];
    assert_eq!(&*summary.cause.as_ref().unwrap().message, "in second 3");
    assert_eq!(summary.signal, Some(Signal::Socket));
    assert_eq!(summary.times, [30.0, 20.0, 5.0].map(Some).into());
    assert_eq!(classes[0].times, [320.0, 20.0, 5.0].map(Some).into());
}

#[test]
fn waves_are_one_incident_until_there_is_calm_or_the_dry_run_ends() {
    let mut rig = Rig::new();
    rig.run(5, 0).run(3, 200).run(8, 0).run(3, 200).run(11, 0);
    rig.status.dry_run = true;
    rig.run(4, 200).status.dry_run = false;
    rig.run(2, 200).run(11, 0);
    assert_eq!(rig.lengths(), [14, 4, 2]);
    let marks: Vec<_> = rig
        .ended
        .iter()
        .map(|it| (it.summary.id, it.summary.dry_run))
        .collect();
    assert_eq!(marks, [(1, false), (2, true), (3, false)]);
}

#[test]
fn a_restart_continues_an_incident_and_an_outage_ends_it() {
    let mut rig = Rig::new();
    rig.run(5, 0)
        .run(5, 200)
        .restart(1)
        .run(5, 200)
        .restart(600);
    assert_eq!(rig.lengths(), [11]);
    // The first reading after a restart has nothing to be compared with.
    assert_eq!(rig.ended[0].summary.refused, 9 * 120);
    assert_eq!(rig.ended[0].clients[0].refused, 9 * 120);
}

#[test]
fn an_incident_of_hours_fits_in_a_small_file_and_keeps_its_shape() -> Result<()> {
    let mut rig = Rig::new();
    rig.run(60, 0).run(1800, 180).run(1800, 380).run(11, 0);
    let incident = &rig.ended[0];
    assert_eq!(incident.points.len(), MAX_POINTS);
    assert!(incident.points.iter().all(|it| it.seconds < 40.0));
    assert_eq!(incident.summary.more_instances, Some(3));

    let dir = tempfile::tempdir()?;
    let files = Incidents::in_state_dir(dir.path());
    files.write(incident)?;
    assert_eq!(&files.read(1)?, incident);
    assert!(fs::metadata(dir.path().join("incidents/1.json"))?.len() < 130_000);
    Ok(())
}

fn ended(id: u64, refused: u64) -> Incident {
    let summary = Summary {
        id,
        refused,
        ended: Some(Timestamp::UNIX_EPOCH),
        ..Summary::default()
    };
    Incident {
        summary,
        ..Incident::default()
    }
}

#[test]
fn the_archive_is_bounded_and_blips_do_not_push_out_an_outage() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let files = || Incidents::in_state_dir(dir.path());
    let (mut archive, _) = Archive::open(files());
    for id in 1..=300 {
        archive.add(ended(id, if id == 2 { 50_000 } else { 3 }));
        if id % 150 == 0 {
            archive.save([].iter())?;
        }
    }
    let ids = files().ids()?;
    assert_eq!((ids.len(), ids[0], ids[1]), (KEPT, 2, 202));
    Ok(())
}

#[test]
fn files_that_cannot_be_read_or_written_lose_nothing_else() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let (files, folder) = (
        || Incidents::in_state_dir(dir.path()),
        dir.path().join("incidents"),
    );
    fs::write(&folder, "in the way")?;
    let (mut archive, _) = Archive::open(files());
    archive.add(ended(1, 5));
    assert!(archive.save([].iter()).is_err());
    assert_eq!(archive.read(1)?, ended(1, 5));
    fs::remove_file(&folder)?;
    archive.save([].iter())?;

    fs::write(folder.join("2.json"), "{")?;
    fs::write(folder.join("3.json"), r#"{"version": 2, "content": 0}"#)?;
    let (archive, left) = Archive::open(files());
    assert_eq!((archive.summaries().count(), left.last_id), (1, 3));
    let said = format!("{:?}", left.errors);
    assert!(
        said.contains("2.json is damaged") && said.contains("has format 2"),
        "{said}"
    );
    Ok(())
}
