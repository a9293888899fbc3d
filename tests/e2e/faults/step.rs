//! What a client can do, and what each step must do to the server's content.

use std::collections::BTreeMap;
use std::fmt::Write;

use rand::prelude::*;
use serde_json::{Value, json};

pub const SHOPS: u32 = 4;

/// All that a client has stored: `sale/KEY`, `failed/KEY`, `shop/N`, `table/N`, `marker` and `scratch`.
pub type World = BTreeMap<String, Value>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A bulk of new, replaced, updated, deleted and rejected sales, under a request id.
    Write,
    /// A delete by query.
    Purge,
    Seal,
    Merge,
    /// A pipeline gets a new version.
    Define,
    /// An index is created by a write, or deleted.
    Scratch,
    /// The source of the enrich policy changes.
    Rename,
    Execute,
    /// A named load takes the place of the last one with its name.
    Upload,
    Replay,
    /// Waits for the transform.
    CatchUp,
}

impl Kind {
    pub fn random(random: &mut StdRng) -> Self {
        use Kind::*;
        let others = [Purge, Seal, Merge, Define, Scratch, Rename, Execute, Upload, Replay, CatchUp];
        if random.random_bool(0.4) { Write } else { *others.choose(random).unwrap() }
    }
}

#[derive(Clone, Debug)]
pub struct Step {
    pub kind: Kind,
    /// Grows with each step.
    pub serial: u32,
    pub body: String,
    pub after: World,
}

pub fn within<'w>(world: &'w World, prefix: &'w str) -> impl Iterator<Item = (&'w str, &'w Value)> {
    world.iter().filter_map(move |(key, value)| Some((key.strip_prefix(prefix)?, value)))
}

fn sale(random: &mut StdRng, key: &str, origin: &str) -> Value {
    let (shop, amount) = (random.random_range(0..SHOPS), random.random_range(-50..500));
    json!({"key": key, "origin": origin, "shop": shop, "amount": amount})
}

impl Step {
    pub fn new(kind: Kind, serial: u32, before: &World, random: &mut StdRng) -> Self {
        let mut step = Self { kind, serial, body: String::new(), after: before.clone() };
        match kind {
            Kind::Write => step.write(random),
            Kind::Purge => step.after.retain(|key, sale| !key.starts_with("sale/") || sale["origin"] != "event"),
            Kind::Define => step.set("marker", serial.into()),
            Kind::Scratch if step.after.remove("scratch").is_none() => step.set("scratch", serial.into()),
            Kind::Rename => (0..SHOPS).for_each(|shop| step.rename(shop)),
            Kind::Execute => {
                within(before, "shop/").for_each(|(n, name)| step.set(&format!("table/{n}"), name.clone()))
            }
            Kind::Upload => step.upload(random),
            Kind::Replay => {
                step.after.retain(|key, _| !key.starts_with("failed/"));
                within(before, "failed/").for_each(|(key, sale)| step.set(&format!("sale/{key}"), sale.clone()));
            }
            Kind::Seal | Kind::Merge | Kind::Scratch | Kind::CatchUp => {}
        }
        step
    }

    fn set(&mut self, key: &str, value: Value) {
        self.after.insert(key.into(), value);
    }

    fn add_line(&mut self, line: &Value) {
        writeln!(self.body, "{line}").unwrap();
    }

    fn write(&mut self, random: &mut StdRng) {
        for number in 0..random.random_range(2..5) {
            let key = format!("event-{}-{number}", self.serial);
            // The pipeline rejects what is late.
            let (place, origin) = if number == 0 { ("failed", "late") } else { ("sale", "event") };
            let sale = sale(random, &key, origin);
            self.add_line(&json!({"create": {}}));
            self.add_line(&sale);
            self.set(&format!("{place}/{key}"), sale);
        }
        for number in (0..12).choose_multiple(random, 5) {
            self.edit(&format!("order-{number}"), random);
        }
    }

    fn edit(&mut self, id: &str, random: &mut StdRng) {
        let (key, target) = (format!("sale/{id}"), json!({"_id": id}));
        match (self.after.remove(&key), random.random_range(0..3)) {
            (Some(_), 0) => self.add_line(&json!({"delete": target})),
            (Some(mut sale), 1) => {
                self.add_line(&json!({"update": target}));
                self.add_line(&json!({"script": "ctx._source.amount += 7"}));
                sale["amount"] = (sale["amount"].as_i64().unwrap() + 7).into();
                self.set(&key, sale);
            }
            _ => {
                let sale = sale(random, id, "order");
                self.add_line(&json!({"index": target}));
                self.add_line(&sale);
                self.set(&key, sale);
            }
        }
    }

    fn rename(&mut self, shop: u32) {
        let name = format!("shop {shop} as of {}", self.serial);
        self.add_line(&json!({"index": {"_id": shop.to_string()}}));
        self.add_line(&json!({"shop": shop, "name": name}));
        self.set(&format!("shop/{shop}"), name.into());
    }

    pub fn file_name(&self) -> String {
        format!("file-{}", self.serial % 2)
    }

    fn upload(&mut self, random: &mut StdRng) {
        let name = self.file_name();
        self.after.retain(|_, sale| sale["origin"] != *name);
        for row in 0..random.random_range(6..12) {
            let key = format!("row-{}-{row}", self.serial);
            let sale = sale(random, &key, &name);
            self.add_line(&sale);
            self.set(&format!("sale/{key}"), sale);
        }
    }

    /// What is wrong with `found`, if the step was not acknowledged.
    pub fn faults_in_doubt(&self, before: &World, found: &World) -> Vec<String> {
        let (from_before, from_after) = (differences(before, found), differences(&self.after, found));
        let mut faults = from_after.clone();
        match self.kind {
            Kind::Write | Kind::Purge | Kind::Replay => faults.retain(|key| from_before.contains(key)),
            _ if from_before.is_empty() => faults.clear(),
            _ => {}
        }
        let is_kept = |key: &str| ["failed", "sale"].iter().any(|place| found.contains_key(&format!("{place}/{key}")));
        faults
            .extend(within(before, "failed/").filter(|(key, _)| !is_kept(key)).map(|(key, _)| format!("failed/{key}")));
        faults
    }
}

/// The keys at which they differ.
pub fn differences(a: &World, b: &World) -> Vec<String> {
    let only_in_b = b.keys().filter(|key| !a.contains_key(*key));
    a.keys().filter(|key| a.get(*key) != b.get(*key)).chain(only_in_b).cloned().collect()
}
