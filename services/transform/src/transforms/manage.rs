//! What the API does to transforms. Each call changes the catalog, and then waits for the workers to agree with it.

use serde_json::Value;
use sluicer_aggregate::Grouping;
use sluicer_catalog::{Privilege, Snapshot, Versioned, now_millis};
use sluicer_document::wildcard_match;
use sluicer_error::{Error, Kind, Result};
use sluicer_rpc::{Creator, Principal};

use super::cycles::refuse_cycle;
use super::definition::{Definition, check_id};
use super::record::{Build, Progress, Record, UpgradeMode, Wish};
use super::source::{self, Source};
use super::supervisor::Supervisor;
use super::{destination, privileges};

fn conflict(reason: String) -> Error {
    Error::new(Kind::Conflict, "status_exception", reason)
}

fn refuse_during_upgrade(catalog: &Snapshot) -> Result<()> {
    if UpgradeMode::is_on(catalog)? {
        Err(conflict("Cannot change any transform while upgrade mode is on".into()))
    } else {
        Ok(())
    }
}

/// The transforms that some ids and patterns name, in order.
pub fn select(catalog: &Snapshot, ids: &[String], require_match: bool) -> Result<Vec<Versioned<Record>>> {
    let patterns = ids.iter().map(|id| if id == "_all" { "*" } else { id });
    let mut records = catalog.list::<Record>()?;
    for pattern in patterns.clone().filter(|pattern| require_match || !pattern.contains('*')) {
        if !records.iter().any(|(id, _)| wildcard_match(pattern, id)) {
            Record::get(catalog, pattern)?;
        }
    }
    records.retain(|(id, _)| ids.is_empty() || patterns.clone().any(|pattern| wildcard_match(pattern, id)));
    Ok(records.into_iter().map(|(_, record)| record).collect())
}

impl Supervisor {
    /// Checks a definition against its source, its pipeline and its destination.
    async fn validate(&self, definition: &Definition) -> Result<std::sync::Arc<Grouping>> {
        let catalog = self.env.catalog.current().await?;
        let checked = async {
            privileges::check(&catalog, definition)?;
            destination::check_pipeline(&catalog, definition)?;
            destination::find(&catalog, definition, Privilege::Monitor)?;
            Ok(Source::open_whole(&self.env.node, definition).await?.1)
        };
        checked.await.map_err(
            |error: Error| if error.kind() == Kind::NotFound { Error::validation(error.reason()) } else { error },
        )
    }

    /// With `defer`, only what can be told without the source.
    async fn validate_unless(&self, defer: bool, definition: &Definition) -> Result<()> {
        if defer {
            source::compile(definition, "", now_millis()).map(drop)
        } else {
            self.validate(definition).await.map(drop)
        }
    }

    async fn change(&self, id: &str, change: impl Fn(&Snapshot, &mut Record) -> Result<()>) -> Result<()> {
        let update = self.env.catalog.update(|catalog, transaction| {
            refuse_during_upgrade(catalog)?;
            let mut record = Record::clone(&*Record::get(catalog, id)?);
            change(catalog, &mut record)?;
            transaction.put(id, &record)
        });
        update.await?;
        self.sync().await.map(drop)
    }

    async fn record(&self, id: &str) -> Result<Versioned<Record>> {
        let catalog = self.env.catalog.current().await?;
        refuse_during_upgrade(&catalog).and_then(|()| Record::get(&catalog, id))
    }

    pub async fn create(&self, id: &str, definition: Value, defer: bool) -> Result<()> {
        check_id(id)?;
        let definition = Definition::try_from(same_id(definition, id)?)?;
        let check = |catalog: &Snapshot| match catalog.get::<Record>(id)? {
            Some(_) => Err(Error::new(
                Kind::Conflict,
                "resource_already_exists_exception",
                format!("Transform with id [{id}] already exists"),
            )),
            None => refuse_during_upgrade(catalog).and_then(|()| refuse_cycle(catalog, id, &definition)),
        };
        check(&*self.env.catalog.current().await?)?;
        self.validate_unless(defer, &definition).await?;
        let (id, definition, progress) = (id.to_owned(), definition.clone(), Progress::default());
        let (created_millis, creator) = (now_millis(), Creator::current());
        let record =
            Record { id, definition, created_millis, creator, wish: Wish::Stopped, build: Build::new(), progress };
        self.env
            .catalog
            .update(|catalog, transaction| check(catalog).and_then(|()| transaction.put(&record.id, &record)))
            .await
    }

    /// The destination exists when this returns, so that another transform can be chained to it.
    pub async fn start_transform(&self, id: &str) -> Result<()> {
        let check = |catalog: &Snapshot, record: &Record| match &record.wish {
            Wish::Started => Err(conflict(format!("Cannot start transform [{id}] as it is already started."))),
            Wish::Failed(reason) => Err(conflict(format!(
                "Unable to start transform [{id}] as it is in a failed state. Use force stop and then restart the transform once the error is resolved. More details: [{reason}]"
            ))),
            Wish::Stopped if record.build.is_finished => Err(conflict(format!(
                "Cannot start transform [{id}] as it is a batch transform that has finished. Reset it first."
            ))),
            Wish::Stopped => refuse_cycle(catalog, id, &record.definition),
        };
        let record = self.record(id).await?;
        check(&*self.env.catalog.current().await?, &record)?;
        let prepare = async {
            destination::create(&self.env, &record, &*self.validate(&record.definition).await?).await?;
            destination::add_aliases(&self.env, &record.definition, false).await
        };
        record.creator.context().scope(prepare).await?;
        let start = self.change(id, |catalog, record| {
            check(catalog, record)?;
            (record.wish, record.build.has_started, record.progress.rejections) = (Wish::Started, true, None);
            Ok(())
        });
        start.await
    }

    pub async fn stop(&self, records: &[Versioned<Record>], force: bool, wait_for_checkpoint: bool) -> Result<()> {
        for Record { id, wish, .. } in records.iter().map(|record| &**record) {
            if let (Wish::Failed(reason), false) = (wish, force) {
                return Err(conflict(format!(
                    "Unable to stop transform [{id}] as it is in a failed state. Use force stop to stop the transform. More details: [{reason}]"
                )));
            }
        }
        for record in records.iter().filter(|record| record.wish != Wish::Stopped) {
            if wait_for_checkpoint && !force {
                self.catch_up(&record.id).await?;
            }
            let stop = self.change(&record.id, |_, record| {
                record.wish = Wish::Stopped;
                Ok(())
            });
            stop.await?;
        }
        Ok(())
    }

    /// Waits until the destination shows all that the source holds now, or the transform has stopped.
    pub async fn catch_up(&self, id: &str) -> Result<()> {
        loop {
            let record = Record::get(&*self.sync().await?, id)?;
            match (self.worker(id), &record.wish) {
                (_, Wish::Failed(reason)) => {
                    return Err(conflict(format!("The transform [{id}] has failed: {reason}")));
                }
                (Some(worker), _) if !worker.catch_up().await? => {}
                (None, Wish::Started) if !self.env.node.owns(id) => {
                    return Err(sluicer_rpc::node_lost(format!("The transform [{id}] has moved to another node")));
                }
                _ => return Ok(()),
            }
        }
    }

    pub async fn update(&self, id: &str, changes: Value, defer: bool, force: bool) -> Result<()> {
        let old = self.record(id).await?;
        let definition = old.definition.updated(same_id(changes, id)?)?;
        let differs = |key: &str| old.definition.json[key] != definition.json[key];
        let creator = Creator::current();
        if creator != old.creator {
            privileges::check_takeover(&*self.env.catalog.current().await?, &old)?;
        }
        if creator != old.creator || ["source", "dest", "pivot", "latest"].into_iter().any(differs) {
            self.validate_unless(defer, &definition).await?;
        }
        let has_moved = old.definition.dest.index != definition.dest.index;
        let is_revived = force && matches!(old.wish, Wish::Failed(_));
        let rebuilds = old.build.has_started
            && (old.definition.is_outdated_by(&definition) || is_revived || (has_moved && old.build.is_staged));
        // With a new destination, the old one stays as it is.
        if rebuilds
            && !force
            && !has_moved
            && let Some(loss) = destination::loss_from_rebuild(&self.env, &old).await?
        {
            return Err(conflict(format!(
                "Cannot rebuild transform [{id}], because {loss}. Use [force] to rebuild it and lose that."
            )));
        }
        let update = self.change(id, |catalog, record| {
            if record.definition.json != old.definition.json || record.build.has_started != old.build.has_started {
                return Err(conflict(format!("The transform [{id}] was changed meanwhile.")));
            }
            refuse_cycle(catalog, id, &definition)?;
            (record.definition, record.creator) = (definition.clone(), creator.clone());
            if rebuilds {
                let running = self.worker(id).map(|worker| worker.progress());
                record.progress = Progress { rejections: None, ..running.unwrap_or_else(|| record.progress.clone()) };
                record.build = Build { is_staged: !has_moved, ..Build::staged() };
            }
            if is_revived {
                record.wish = Wish::Started;
            }
            Ok(())
        });
        update.await?;
        if old.build.has_started { destination::add_aliases(&self.env, &definition, false).await } else { Ok(()) }
    }

    /// Stops a transform, if that is allowed, and deletes its destination if `deletes` says so.
    async fn dismantle(&self, id: &str, force: bool, deletes: impl Fn(bool) -> bool) -> Result<()> {
        let record = self.record(id).await?;
        if record.wish != Wish::Stopped && !force {
            return Err(conflict(format!(
                "Cannot delete or reset transform [{id}] as the task is running. Stop the task first"
            )));
        }
        self.stop(std::slice::from_ref(&record), true, false).await?;
        // It is the deletion that needs a privilege, so a caller who lacks it is told.
        let found =
            destination::find_as(&*self.sync().await?, &record.definition, &Principal::Operator, Privilege::Manage);
        let found = found.unwrap_or_default();
        match found.filter(|index| deletes(destination::is_created_by(index, id))) {
            Some(index) => destination::delete(&self.env, &index).await,
            None => Ok(()),
        }
    }

    pub async fn reset(&self, id: &str, force: bool) -> Result<()> {
        self.dismantle(id, force, |is_own| is_own).await?;
        let reset = self.change(id, |_, record| {
            (record.wish, record.build, record.progress) = (Wish::Stopped, Build::new(), Progress::default());
            Ok(())
        });
        reset.await
    }

    pub async fn delete(&self, id: &str, force: bool, with_destination: bool) -> Result<()> {
        self.dismantle(id, force, |_| with_destination).await?;
        let delete = self.env.catalog.update(|_, transaction| {
            transaction.delete::<Record>(id);
            Ok(())
        });
        delete.await
    }

    pub async fn set_upgrade_mode(&self, enabled: bool) -> Result<()> {
        let set = self.env.catalog.update(|_, transaction| {
            transaction.delete::<UpgradeMode>(UpgradeMode::NAME);
            if enabled { transaction.put(UpgradeMode::NAME, &UpgradeMode {}) } else { Ok(()) }
        });
        set.await?;
        self.sync().await.map(drop)
    }
}

fn same_id(body: Value, id: &str) -> Result<Value> {
    match body.get("id").filter(|own| *own != id) {
        Some(own) => Err(Error::illegal_argument(format!(
            "Inconsistent id; {own} specified in the body differs from [{id}] specified as a URL argument"
        ))),
        None => Ok(body),
    }
}
