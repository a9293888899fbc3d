//! `sluicer migrate`: copies definitions and documents from Elasticsearch or OpenSearch.
//!
//! It reads the source over REST, reports what would not work, and only then writes, through the public gRPC API. It
//! keeps no state: each run compares the two sides afresh, so it can be repeated, and an interrupted one goes on.

mod documents;
mod inventory;
mod object;
mod plan;
mod source;
mod target;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use indicatif::HumanCount;
use serde_json::Value;

use self::documents::{Copier, Tally};
use self::inventory::Inventory;
use self::object::{Key, Kind, Objects, items, members};
use self::plan::{Plan, Verdict};
use self::source::Source;
use self::target::{Target, holder};
use crate::load::counted;
use crate::operate::table;
use crate::remote::{Link, Remote};
use crate::workflow::print;

#[derive(clap::Args)]
pub struct Options {
    /// Only reports what would be copied, and what would not work here
    #[arg(long)]
    dry_run: bool,
    /// Copies documents too. Without it, only the sources of enrich policies are filled
    #[arg(long)]
    documents: bool,
    /// The indices and data streams to copy, such as 'logs-*,users'
    #[arg(long, value_name = "PATTERNS", default_value = "*", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    indices: String,
    /// Replaces the definitions that differ from the source's, and the documents that have the same id
    #[arg(long)]
    overwrite: bool,
    /// How many documents to ask the source for at once
    #[arg(long, value_name = "COUNT", default_value_t = 1000, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    page_size: u16,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    source: source::Flags,
}

pub async fn run(options: Options) -> Result<()> {
    let (source, remote) = (Source::new(options.source)?, &options.remote);
    let target = Target(Link::Server(remote.connect().await?));
    let inventory = Inventory::read(&source, &options.indices).await?;
    let plan = Plan::make(&inventory, &target, remote).await?;
    print(&format!("{} at {}\n", inventory.product, source.url))?;
    let mut problems = report(&inventory, &plan, options.overwrite)?;
    if options.dry_run {
        print("This was a dry run, so nothing was changed")?;
    } else {
        let copier = Copier {
            source: &source,
            target: &target,
            remote,
            page_size: options.page_size,
            overwrites: options.overwrite,
        };
        let mut migration = Migration { copier, in_place: BTreeSet::new(), tallies: BTreeMap::new(), problems: 0 };
        migration.store_definitions(&inventory, &plan).await?;
        for key in migration.in_place.clone().iter().filter(|key| options.documents && key.kind.holds_documents()) {
            let outcome = migration.copy_documents(key).await;
            migration.note(key, outcome)?;
        }
        problems += migration.summarise()?;
    }
    ensure!(problems == 0, "the lines above name {} that need attention", counted(problems as u64, "thing"));
    Ok(())
}

/// Returns how many things will not be copied.
fn report(inventory: &Inventory, plan: &Plan, overwrites: bool) -> Result<usize> {
    let (mut counts, mut left_behind) = (BTreeMap::<Kind, [u64; 4]>::new(), inventory.left_behind.clone());
    let mut warnings = plan.warnings.clone();
    for (key, verdict) in &plan.verdicts {
        let column = match verdict {
            Verdict::New => 0,
            Verdict::Same => 1,
            Verdict::Different { at, .. } if overwrites => {
                warnings.push(format!("{key} differs at [{at}], and is replaced"));
                2
            }
            Verdict::Different { at, .. } => {
                left_behind.push(format!("{key} is already here, and differs at [{at}]. --overwrite replaces it"));
                2
            }
            Verdict::Refused(reason) => {
                left_behind.push(format!("{key} would not work here: {reason}"));
                3
            }
        };
        counts.entry(key.kind).or_default()[column] += 1;
    }
    let rows = counts.into_iter().map(|(kind, counts)| row(kind.noun(), counts));
    print(&table(["kind", "new", "same", "different", "refused"], rows.collect()))?;
    if inventory.system_objects > 0 {
        print(&format!("Skipping {} of the source's own", counted(inventory.system_objects as u64, "object")))?;
    }
    warnings.iter().try_for_each(|warning| print(&format!("warning: {warning}")))?;
    left_behind.iter().try_for_each(|line| print(&format!("not copied: {line}")))?;
    Ok(left_behind.len())
}

fn row(name: &str, counts: [u64; 4]) -> [String; 5] {
    std::array::from_fn(|at| if at == 0 { name.into() } else { HumanCount(counts[at - 1]).to_string() })
}

struct Migration<'a> {
    copier: Copier<'a>,
    /// The objects that the server now has as the source does.
    in_place: BTreeSet<Key>,
    tallies: BTreeMap<Key, Tally>,
    problems: usize,
}

impl Migration<'_> {
    async fn store_definitions(&mut self, inventory: &Inventory, plan: &Plan) -> Result<()> {
        let (Copier { target, remote, overwrites, .. }, mut stored) = (self.copier, 0);
        for (key, verdict) in &plan.verdicts {
            let definition = &inventory.objects[key];
            let change = match verdict {
                Verdict::New => Some((definition, None)),
                Verdict::Same => None,
                // Most settings of an index are fixed, so only what was compared is changed.
                Verdict::Different { old, wanted, .. } if overwrites => {
                    Some((if key.kind.holds_documents() { wanted } else { definition }, Some(old)))
                }
                Verdict::Different { .. } | Verdict::Refused(_) => continue,
            };
            let outcome = async {
                if let Some((wanted, old)) = change {
                    target.store(key, wanted, old).await.map_err(|status| remote.explain(status))?;
                    stored += 1;
                }
                self.in_place.insert(key.clone());
                match key.kind {
                    Kind::EnrichPolicy => self.build_table(key, &inventory.objects, change.is_some()).await,
                    _ => Ok(()),
                }
            };
            let outcome = outcome.await;
            self.note(key, outcome)?;
        }
        print(&format!("Stored {}", counted(stored, "definition")))
    }

    /// A pipeline cannot be stored before its table exists, and would enrich nothing from an empty one.
    async fn build_table(&mut self, policy: &Key, objects: &Objects, is_new: bool) -> Result<()> {
        let Copier { target, remote, .. } = self.copier;
        let (explain, mut is_stale) = (|status| remote.explain(status), is_new);
        let patterns =
            members(&objects[policy]).flat_map(|(_, options)| items(&options["indices"]).chain([&options["indices"]]));
        let sources = target.indices(patterns.filter_map(Value::as_str)).await.map_err(explain)?;
        for key in sources.iter().map(holder).filter(|key| objects.contains_key(key)) {
            ensure!(self.in_place.contains(&key), "it was not executed, because its source, the {key}, was not copied");
            self.copy_documents(&key).await?;
            is_stale |= self.tallies[&key].copied > 0;
        }
        if is_stale || !target.has_table(&policy.name).await.map_err(explain)? {
            target.execute_policy(&policy.name).await.map_err(explain)?;
        }
        Ok(())
    }

    async fn copy_documents(&mut self, key: &Key) -> Result<()> {
        if !self.tallies.contains_key(key) {
            self.tallies.insert(key.clone(), self.copier.copy(key).await?);
        }
        Ok(())
    }

    /// One object's failure does not stop the others.
    fn note(&mut self, key: &Key, outcome: Result<()>) -> Result<()> {
        if let Err(error) = outcome {
            self.problems += 1;
            print(&format!("failed: {key}: {error:#}"))?;
        }
        Ok(())
    }

    /// Returns the number of failures.
    fn summarise(mut self) -> Result<usize> {
        if !self.tallies.is_empty() {
            let rows = self
                .tallies
                .iter()
                .map(|(key, own)| row(&key.name, [own.in_source, own.copied, own.rejected, own.in_target]));
            print(&format!(
                "\n{}",
                table(["documents of", "in the source", "copied", "rejected", "now here"], rows.collect())
            ))?;
        }
        for (key, tally) in self.tallies.iter().filter(|(_, own)| own.rejected > 0 || own.in_target < own.in_source) {
            self.problems += 1;
            let missing = tally.rejected.max(tally.in_source.saturating_sub(tally.in_target));
            let cause = if tally.rejected > 0 { "Among them:" } else { "They have the ids of others" };
            print(&format!("failed: {key} lacks {}. {cause}", counted(missing, "document")))?;
            tally.first_rejections.iter().try_for_each(|rejection| print(&format!("  {rejection}")))?;
        }
        if self.in_place.iter().any(|key| key.kind == Kind::Transform) {
            print("Transforms are not started. Once their sources are here, POST /_transform/{id}/_start")?;
        }
        Ok(self.problems)
    }
}
