//! Deployed projects, in the catalog.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use sluicer_catalog::{Entry, Snapshot, Transaction, Versioned};
use sluicer_error::{Error, Result};
use sluicer_proto::transform::v1::{DeployProjectRequest, DeployedProject, ProjectSpec, Schedule, WorkflowTask};
use sluicer_rpc::Creator;
use sluicer_workflow::{Action, Origin, Output, Project, parse_date};

use super::schedule::Timetable;
use super::{Workflows, date_or_today};

const MAX_RETRIES: u32 = 100;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Deployment {
    definitions: BTreeMap<String, String>,
    flow: String,
    parameters: BTreeMap<String, String>,
    location: String,
    cron: String,
    time_zone: String,
    retries: u32,
    retry_delay_seconds: u32,
    skip_missed: bool,
    deployed_millis: i64,
    /// Scheduled runs have the privileges of whoever deployed it last.
    pub creator: Creator,
}

impl Entry for Deployment {
    const KIND: &'static str = "workflow";
}

/// The time up to which a project's schedule has been served. It is a record of its own, since it changes often.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Served {
    pub until_seconds: i64,
}

impl Entry for Served {
    const KIND: &'static str = "workflow-served";
}

impl Deployment {
    pub fn get(catalog: &Snapshot, name: &str) -> Result<Versioned<Self>> {
        catalog.get(name)?.ok_or_else(|| Error::not_found(format!("no project [{name}] is deployed")))
    }

    pub fn spec(&self) -> ProjectSpec {
        let Self { definitions, flow, parameters, location, .. } = self.clone();
        ProjectSpec { definitions, flow, parameters, location }
    }

    pub fn schedule(&self) -> Schedule {
        let Self { retries, retry_delay_seconds, skip_missed, .. } = *self;
        Schedule {
            cron: self.cron.clone(),
            time_zone: self.time_zone.clone(),
            retries,
            retry_delay_seconds,
            skip_missed,
        }
    }

    pub fn next_run(&self, catalog: &Snapshot, name: &str) -> Result<Option<DateTime<Utc>>> {
        let timetable = Timetable::new(&self.schedule())?;
        Ok(catalog.get::<Served>(name)?.and_then(|served| timetable.after(*served)))
    }

    pub fn describe(&self, catalog: &Snapshot, name: &str) -> Result<DeployedProject> {
        Ok(DeployedProject {
            name: name.into(),
            spec: Some(self.spec()),
            schedule: Some(self.schedule()),
            deployed_millis: self.deployed_millis,
            next_run_millis: self.next_run(catalog, name)?.map(|due| due.timestamp_millis()),
        })
    }
}

impl Workflows {
    pub async fn deploy(&self, request: DeployProjectRequest) -> Result<DeployedProject> {
        let (spec, schedule) = (request.spec.unwrap_or_default(), request.schedule.unwrap_or_default());
        let (project, timetable) = (self.parse(&spec).await?, Timetable::new(&schedule)?);
        if schedule.retries > MAX_RETRIES {
            return Err(Error::validation(format_args!("[retries] may be at most {MAX_RETRIES}")));
        }
        let from = (!request.from_date.is_empty()).then(|| parse_date(&request.from_date)).transpose()?;
        if let Some(date) = from {
            project.check_date(date)?;
            if schedule.cron.is_empty() {
                return Err(Error::validation("catching up from a date needs a schedule"));
            }
        }
        let tasks =
            self.check(&project, spec.clone(), from.map_or_else(|| date_or_today("", timetable.zone), Ok)?).await?;
        if spec.location.is_empty() {
            check_needs_no_files(&project, &tasks)?;
        }

        let (ProjectSpec { definitions, flow, parameters, location }, now) = (spec, Utc::now());
        let Schedule { cron, time_zone, retries, retry_delay_seconds, skip_missed } = schedule;
        let deployment = Deployment {
            definitions,
            flow,
            parameters,
            location,
            cron,
            time_zone,
            retries,
            retry_delay_seconds,
            skip_missed,
            deployed_millis: now.timestamp_millis(),
            creator: Creator::current(),
        };
        let (name, earliest) = (&project.name, project.start_date().map(|date| timetable.just_before(date)));
        let store = |catalog: &Snapshot, transaction: &mut Transaction| {
            let is_same =
                |old: &Versioned<Deployment>| (&old.cron, &old.time_zone) == (&deployment.cron, &deployment.time_zone);
            let kept = catalog.get::<Deployment>(name)?.filter(is_same).and(catalog.get::<Served>(name)?);
            let until = from.map(|date| timetable.just_before(date)).or(kept.map(|served| served.until_seconds));
            transaction.put(
                name,
                &Served { until_seconds: until.unwrap_or(now.timestamp()).max(earliest.unwrap_or(i64::MIN)) },
            )?;
            transaction.put(name, &deployment)
        };
        self.catalog.update(store).await?;
        deployment.describe(&*self.catalog.current().await?, name)
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        let remove = |catalog: &Snapshot, transaction: &mut Transaction| {
            Deployment::get(catalog, name)?;
            transaction.delete::<Deployment>(name);
            transaction.delete::<Served>(name);
            Ok(())
        };
        self.catalog.update(remove).await
    }
}

fn check_needs_no_files(project: &Project, tasks: &[WorkflowTask]) -> Result<()> {
    for planned in tasks {
        let task = project.task(&planned.name)?;
        let has_files = match &task.action {
            Action::Load(source) => matches!(project.source(source)?.origin, Origin::Files { .. }),
            action => matches!(action, Action::Write(Output::File { .. })),
        };
        if has_files {
            return Err(task.at.error("this task uses files, so the project needs a location; give --location NAME"));
        }
    }
    Ok(())
}
