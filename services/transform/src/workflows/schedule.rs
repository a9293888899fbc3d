//! Runs deployed projects when they are due.
//!
//! The catalog records how far each schedule has been served, and that moves on only after a run has ended. Whatever is
//! due since then runs next, a date at a time. So missed dates and a run that a crash cut short need no code of their own.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, NaiveDate, NaiveTime, TimeDelta, TimeZone, Utc};
use chrono_tz::Tz;
use croner::Cron;
use sluicer_catalog::{Snapshot, Transaction};
use sluicer_error::{Error, Result};
use sluicer_proto::internal::query::v1::Tasks;
use sluicer_proto::transform::v1::Schedule;
use tokio_util::task::AbortOnDropHandle;

use super::Workflows;
use super::projects::{Deployment, Served};
use super::runs::Order;

const TICK: Duration = Duration::from_millis(500);
const PAUSE_AFTER_TROUBLE: Duration = Duration::from_secs(5);
const MAX_CRON_BYTES: usize = 256;

pub struct Timetable {
    cron: Option<Cron>,
    pub zone: Tz,
    skips_missed: bool,
}

impl Timetable {
    pub fn new(schedule: &Schedule) -> Result<Self> {
        let Schedule { cron, time_zone, .. } = schedule;
        let zone = if time_zone.is_empty() { Ok(Tz::UTC) } else { time_zone.parse() };
        let zone =
            zone.map_err(|_| Error::illegal_argument(format!("[{time_zone}] is not a zone such as Europe/Paris")))?;
        let invalid = |cause: &dyn std::fmt::Display| {
            Error::illegal_argument(format!("the schedule [{cron}] is not one such as \"30 2 * * *\": {cause}"))
        };
        let cron = match cron.len() {
            0 => None,
            1..=MAX_CRON_BYTES => Some(cron.parse::<Cron>().map_err(|cause| invalid(&cause))?),
            _ => return Err(invalid(&"it is too long")),
        };
        if cron.as_ref().is_some_and(|cron| cron.find_next_occurrence(&DateTime::UNIX_EPOCH, true).is_err()) {
            return Err(invalid(&"it is never due"));
        }
        Ok(Self { cron, zone, skips_missed: schedule.skip_missed })
    }

    /// The first time that is due and has not been served.
    pub fn after(&self, served: Served) -> Option<DateTime<Utc>> {
        let until = DateTime::from_timestamp(served.until_seconds, 0)?.with_timezone(&self.zone);
        self.cron.as_ref()?.find_next_occurrence(&until, false).ok().map(|due| due.to_utc())
    }

    /// The last second before a date begins. Where clocks skip midnight, it begins an hour later.
    pub fn just_before(&self, date: NaiveDate) -> i64 {
        let midnight = date.and_time(NaiveTime::MIN);
        let start =
            (0..=24).find_map(|hours| self.zone.from_local_datetime(&(midnight + TimeDelta::hours(hours))).earliest());
        start.map_or(midnight.and_utc().timestamp(), |start| start.timestamp()) - 1
    }

    /// The date to run now, if any, and how far that serves the schedule. A date runs once for all its missed times.
    fn due(&self, served: Served, now: DateTime<Utc>) -> Option<(NaiveDate, Served)> {
        let mut due = self.after(served).filter(|due| *due <= now)?.with_timezone(&self.zone);
        if self.skips_missed {
            let now = DateTime::from_timestamp(now.timestamp(), 0)?.with_timezone(&self.zone);
            due = due.max(self.cron.as_ref()?.find_previous_occurrence(&now, true).ok()?);
        }
        let day_end = self.just_before(due.date_naive().succ_opt()?);
        Some((due.date_naive(), Served { until_seconds: now.timestamp().min(day_end).max(due.timestamp()) }))
    }
}

impl Workflows {
    pub async fn follow_schedules(self: Arc<Self>) {
        let mut serving: HashMap<String, AbortOnDropHandle<()>> = HashMap::new();
        loop {
            tokio::time::sleep(TICK).await;
            serving.retain(|_, work| !work.is_finished());
            let Ok(catalog) = self.catalog.current().await else { continue };
            for (name, deployment) in catalog.list::<Deployment>().unwrap_or_default() {
                let is_free = self.node.owns(name) && !serving.contains_key(name);
                if is_free
                    && deployment.next_run(&catalog, name).is_ok_and(|due| due.is_some_and(|due| due <= Utc::now()))
                {
                    let work = self.clone().serve_schedule(name.into());
                    serving.insert(name.into(), AbortOnDropHandle::new(tokio::spawn(work)));
                }
            }
        }
    }

    async fn serve_schedule(self: Arc<Self>, name: String) {
        while self.node.owns(&name) {
            match self.run_next_date(&name).await {
                Ok(true) => {}
                Ok(false) => return,
                Err(error) => {
                    tracing::warn!(%error, project = name, "cannot start a scheduled run");
                    return tokio::time::sleep(PAUSE_AFTER_TROUBLE).await;
                }
            }
        }
    }

    /// Returns whether a date was due.
    async fn run_next_date(self: &Arc<Self>, name: &str) -> Result<bool> {
        let catalog = self.catalog.current().await?;
        let (Some(deployment), Some(before)) = (catalog.get::<Deployment>(name)?, catalog.get::<Served>(name)?) else {
            return Ok(false);
        };
        let (spec, schedule) = (deployment.spec(), deployment.schedule());
        let Some((date, after)) = Timetable::new(&schedule)?.due(*before, Utc::now()) else { return Ok(false) };
        let project = self.parse(&spec).await?;
        let tasks = Tasks { spec: Some(spec), date: date.to_string(), ..Tasks::default() };
        let order = Order { project, tasks, planned: Vec::new(), schedule, is_scheduled: true };
        let run = deployment.creator.context().scope(async { self.start(order) }).await?;
        while tokio::time::timeout(TICK, run.clone().ended()).await.is_err() {
            // A new owner starts this date again, and must not find its outputs replaced by this run's.
            let is_removed = self.catalog.current().await.is_ok_and(|catalog| Deployment::get(&catalog, name).is_err());
            if is_removed || !self.node.owns(name) {
                run.cancel().await;
                return Ok(false);
            }
        }
        let advance = |catalog: &Snapshot, transaction: &mut Transaction| match catalog.get::<Served>(name)? {
            Some(served) if *served == *before => transaction.put(name, &after),
            // The project was removed, or deployed with another schedule.
            _ => Ok(()),
        };
        self.catalog.update(advance).await.map(|()| true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The dates that run when a node that had served `from` comes back at `now`.
    fn dates(cron: &str, zone: &str, skip_missed: bool, from: &str, now: &str) -> Vec<String> {
        let schedule = Schedule { cron: cron.into(), time_zone: zone.into(), skip_missed, ..Schedule::default() };
        let (timetable, now) = (Timetable::new(&schedule).unwrap(), now.parse().unwrap());
        let mut served = Served { until_seconds: from.parse::<DateTime<Utc>>().unwrap().timestamp() };
        std::iter::from_fn(|| timetable.due(served, now).map(|(date, after)| (served = after, date.to_string()).1))
            .collect()
    }

    #[test]
    fn each_missed_date_runs_once_and_in_order() {
        let (from, now) = ("2024-02-27T12:00:00Z", "2024-03-01T01:59:59.900Z");
        assert_eq!(dates("0 2 * * *", "", false, from, now), ["2024-02-28", "2024-02-29"]);
        assert_eq!(dates("0 2 * * *", "", true, from, now), ["2024-02-29"]);
        assert_eq!(
            dates("*/5 * * * *", "", false, from, now),
            ["2024-02-27", "2024-02-28", "2024-02-29", "2024-03-01"]
        );
        assert_eq!(dates("0 2 * * MON", "", false, from, now), [""; 0]);
    }

    #[test]
    fn a_date_is_that_of_the_zone_even_when_clocks_skip_the_time() {
        assert_eq!(
            dates("0 2 * * *", "Asia/Tokyo", false, "2024-01-01T00:00:00Z", "2024-01-01T18:00:00Z"),
            ["2024-01-02"]
        );
        let spring = dates("30 2 * * *", "Europe/Paris", false, "2024-03-30T12:00:00Z", "2024-04-01T12:00:00Z");
        assert_eq!(spring, ["2024-03-31", "2024-04-01"]);
    }

    #[test]
    fn a_schedule_that_is_never_due_is_refused() {
        for cron in ["0 0 30 2 *", "daily", "61 * * * *"] {
            assert!(Timetable::new(&Schedule { cron: cron.into(), ..Schedule::default() }).is_err(), "{cron}");
        }
    }
}
