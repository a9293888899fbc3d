//! Takes steps on indices of its own, and compares what the server holds with its model.

use std::collections::BTreeMap;

use rand::prelude::*;
use serde_json::{Value, json};

use super::server::{Refusal, Server, acknowledged, eventually, load};
use super::step::{Kind, SHOPS, Step, World, differences, within};

#[derive(Clone)]
pub struct Client {
    /// That of its index of sales. Its other names start with it.
    pub name: String,
    pub random: StdRng,
    /// What has been acknowledged.
    world: World,
    serial: u32,
}

impl Client {
    pub fn set_up(server: &Server, name: &str, seed: u64) -> Self {
        let put = |path: String, body: Value| drop(server.rest.ok("PUT", &path, body));
        let fail = json!({"fail": {"if": "ctx.origin == 'late'", "message": "late"}});
        put("/_ingest/pipeline/strict".into(), json!({"processors": [fail]}));
        put("/_ingest/pipeline/lenient".into(), json!({"processors": []}));
        let (keyword, long) = (json!({"type": "keyword"}), json!({"type": "long"}));
        let mappings = json!({"properties": {"key": keyword, "origin": keyword, "shop": long, "amount": long}});
        let settings = json!({"number_of_shards": 2, "default_pipeline": "strict"});
        put(format!("/{name}"), json!({"settings": settings, "mappings": mappings}));

        let mut client =
            Self { name: name.into(), random: StdRng::seed_from_u64(seed), world: World::new(), serial: 0 };
        client.take(server, &[Kind::Write, Kind::Define, Kind::Rename]);
        let policy = json!({"indices": format!("{name}-shops"), "match_field": "shop", "enrich_fields": ["name"]});
        put(format!("/_enrich/policy/{name}"), json!({"match": policy}));
        let of_amount = |function: &str| json!({function: {"field": "amount"}});
        let aggs = json!({"count": of_amount("value_count"), "sum": of_amount("sum"), "max": of_amount("max")});
        let transform = json!({
            "source": {"index": name}, "dest": {"index": format!("{name}-totals")}, "sync": {"time": {"field": "at"}},
            "pivot": {"group_by": {"shop": {"terms": {"field": "shop"}}}, "aggs": aggs},
        });
        put(format!("/_transform/{name}"), transform);
        server.rest.ok("POST", &format!("/_transform/{name}/_start"), "");
        client.take(server, &[Kind::Execute, Kind::CatchUp]);
        client
    }

    pub fn plan(&mut self, kind: Kind) -> Step {
        self.serial += 1;
        Step::new(kind, self.serial, &self.world, &mut self.random)
    }

    /// Steps that must succeed at once.
    #[track_caller]
    pub fn take(&mut self, server: &Server, kinds: &[Kind]) {
        for &kind in kinds {
            let step = self.plan(kind);
            if let Err(refusal) = self.send(server, &step) {
                panic!("{kind:?} failed: {refusal}");
            }
        }
    }

    /// After an error, send the same step again.
    pub fn send(&mut self, server: &Server, step: &Step) -> Result<(), Refusal> {
        let name = &self.name;
        let post = |path: String, body: Value| server.call("POST", &path, body);
        let call = |method, path: String| server.call(method, &path, "").map(drop);
        match step.kind {
            Kind::Write => bulk(server, name, step),
            Kind::Rename => bulk(server, &format!("{name}-shops"), step),
            Kind::Purge => {
                job(post(format!("/{name}/_delete_by_query"), json!({"query": {"term": {"origin": "event"}}}))?)
            }
            Kind::Replay => job(post(format!("/{name}/_replay"), json!({"pipeline": "lenient"}))?),
            Kind::Seal => call("POST", format!("/{name}/_flush")),
            Kind::Merge => call("POST", format!("/{name}/_forcemerge")),
            Kind::Define => {
                let pipeline = json!({"version": step.serial, "processors": []});
                server.call("PUT", &format!("/_ingest/pipeline/{name}-marker"), pipeline).map(drop)
            }
            Kind::Scratch => match step.after.get("scratch") {
                Some(serial) => post(format!("/{name}-scratch/_doc/1"), json!({"serial": serial})).map(drop),
                None => call("DELETE", format!("/{name}-scratch?ignore_unavailable=true")),
            },
            Kind::Execute => call("PUT", format!("/_enrich/policy/{name}/_execute")),
            Kind::Upload => load(&server.grpc, name, &step.file_name(), step.body.clone()),
            Kind::CatchUp => self.catch_up(server),
        }?;
        self.world.clone_from(&step.after);
        Ok(())
    }

    fn catch_up(&self, server: &Server) -> Result<(), Refusal> {
        server.call("POST", &format!("/_transform/{}/_schedule_now?wait_for_completion=true", self.name), "").map(drop)
    }

    /// The store must be well.
    #[track_caller]
    pub fn check_in_doubt(&self, server: &Server, step: &Step) {
        let found = self.observe(server);
        self.report(&step.faults_in_doubt(&self.world, &found), &found, Some(step));
    }

    /// Checks all that needs no write.
    #[track_caller]
    pub fn check_reads(&self, server: &Server) {
        let found = self.observe(server);
        self.report(&differences(&self.world, &found), &found, None);
    }

    #[track_caller]
    pub fn check(&self, server: &Server) {
        self.check_reads(server);
        let mut expected = BTreeMap::new();
        for (_, sale) in within(&self.world, "sale/") {
            let amount = sale["amount"].as_f64().unwrap();
            let [count, sum, max] = expected.entry(sale["shop"].to_string()).or_insert([0.0, 0.0, amount]);
            (*count, *sum, *max) = (*count + 1.0, *sum + amount, amount.max(*max));
        }
        eventually(|| self.catch_up(server));
        let row =
            |row: Value| (row["shop"].to_string(), ["count", "sum", "max"].map(|name| row[name].as_f64().unwrap()));
        let mut found = Vec::from_iter(sources(server, &format!("{}-totals", self.name)).into_iter().map(row));
        found.sort_by(|a, b| a.0.cmp(&b.0));
        assert_eq!(found, Vec::from_iter(expected), "the transform's count, sum and maximum for each shop");
    }

    #[track_caller]
    fn report(&self, keys: &[String], found: &World, in_doubt: Option<&Step>) {
        let describe = |key: &String| {
            let at = |world: &World| world.get(key).map_or("nothing".into(), Value::to_string);
            let pending = in_doubt.map(|step| format!(", or {} after {:?}", at(&step.after), step.kind));
            format!("{key} is {}, and should be {}{}\n", at(found), at(&self.world), pending.unwrap_or_default())
        };
        assert!(keys.is_empty(), "{}", keys.iter().map(describe).collect::<String>());
    }

    fn observe(&self, server: &Server) -> World {
        let (name, mut world) = (&self.name, World::new());
        let mut add = |key: String, value: &Value| {
            assert!(world.insert(key.clone(), value.clone()).is_none(), "{key} is stored twice");
        };
        let key_of = |sale: &Value| sale["key"].as_str().unwrap().to_owned();
        sources(server, name).iter().for_each(|sale| add(format!("sale/{}", key_of(sale)), sale));
        for record in sources(server, &format!("{name}::failures")) {
            add(format!("failed/{}", key_of(&record["document"]["source"])), &record["document"]["source"]);
        }
        for shop in sources(server, &format!("{name}-shops")) {
            add(format!("shop/{}", shop["shop"]), &shop["name"]);
        }
        sources(server, &format!("{name}-scratch*")).iter().for_each(|row| add("scratch".into(), &row["serial"]));
        let marker = format!("{name}-marker");
        add("marker".into(), &server.rest.ok("GET", &format!("/_ingest/pipeline/{marker}"), "")[&marker]["version"]);

        let enrich = json!({"enrich": {"policy_name": name, "field": "shop", "target_field": "found"}});
        let docs = Value::from_iter((0..SHOPS).map(|shop| json!({"_source": {"shop": shop}})));
        let body = json!({"pipeline": {"processors": [enrich]}, "docs": docs});
        let reply = server.rest.ok("POST", "/_ingest/pipeline/_simulate", body);
        for (shop, result) in reply["docs"].as_array().unwrap().iter().enumerate() {
            add(format!("table/{shop}"), result.pointer("/doc/_source/found/name").unwrap_or(result));
        }
        world
    }
}

pub fn sources(server: &Server, index: &str) -> Vec<Value> {
    let mut reply = server.rest.ok("GET", &format!("/{index}/_search?size=10000"), "");
    reply["hits"]["hits"].as_array_mut().unwrap().iter_mut().map(|hit| hit["_source"].take()).collect()
}

fn bulk(server: &Server, index: &str, step: &Step) -> Result<(), Refusal> {
    let reply =
        acknowledged(server.rest.post_once(&format!("/{index}/_bulk"), &step.serial.to_string(), &step.body)?)?;
    let mut items = reply["items"].as_array().unwrap().iter().flat_map(|item| item.as_object().unwrap().values());
    let failed = items.find(|item| item.get("error").is_some() && item["failure_store"] != "used");
    failed.map_or(Ok(()), |item| Err(item.to_string().into()))
}

fn job(reply: Value) -> Result<(), Refusal> {
    if reply["failed"] == 0 && reply["version_conflicts"] == 0 { Ok(()) } else { Err(reply.to_string().into()) }
}
