//! Saved searches and dashboards, which are documents in a hidden index. They hold views as the parameters of their
//! addresses, so there is one way to describe a view.

use serde::{Deserialize, Serialize};
use serde_json::json;
use sluicer_error::{Error, Kind, Result};
use sluicer_proto::ingest::v1::index_service_client::IndexServiceClient;
use sluicer_proto::ingest::v1::{Action, CreateIndexRequest, Operation, OperationOptions};
use sluicer_proto::query::v1::Hit;
use sluicer_rpc::Node;

use crate::params::Params;

const INDEX: &str = ".sluicer-console";
const VERSION: u32 = 1;
const MOST_LISTED: usize = 1_000;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SavedKind {
    Search,
    Dashboard,
}

#[derive(Serialize, Deserialize)]
pub struct Saved {
    version: u32,
    kind: SavedKind,
    pub title: String,
    pub description: String,
    /// A search, or a dashboard's own query, range and filters.
    pub view: String,
    /// A dashboard's charts.
    pub charts: Vec<String>,
    #[serde(skip)]
    pub id: String,
    /// The sequence number and the primary term that it was read with.
    #[serde(skip)]
    revision: Option<(i64, i64)>,
}

impl Saved {
    pub fn new(kind: SavedKind, title: &str) -> Self {
        Self {
            version: VERSION,
            kind,
            title: title.into(),
            description: String::new(),
            view: String::new(),
            charts: Vec::new(),
            id: format!("{:012x}", rand::random::<u64>() >> 16),
            revision: None,
        }
    }

    pub fn params(&self) -> Params {
        Params::parse(&self.view)
    }

    /// In the order of their titles.
    pub async fn list(node: &Node, kind: SavedKind) -> Result<Vec<Self>> {
        let mut found = match Self::find(node, json!({"term": {"kind": kind}})).await {
            // A user who may not read what is saved can still explore.
            Err(error) if error.error_type() == "security_exception" => Vec::new(),
            found => found?,
        };
        found.sort_by_key(|saved| saved.title.to_lowercase());
        Ok(found)
    }

    pub async fn get(node: &Node, id: &str) -> Result<Self> {
        let found = Self::find(node, json!({"ids": {"values": [id]}})).await?.pop();
        found.ok_or_else(|| Error::not_found(format!("Nothing is saved as [{id}]. It may have been deleted.")))
    }

    async fn find(node: &Node, query: serde_json::Value) -> Result<Vec<Self>> {
        let query = json!({"bool": {"filter": [query, {"term": {"version": VERSION}}]}});
        match super::search(node, INDEX, json!({"query": query, "size": MOST_LISTED, "seq_no_primary_term": true}))
            .await
        {
            Ok(found) => found.hits.iter().map(Self::read).collect(),
            Err(error) if error.kind() == Kind::NotFound => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    fn read(hit: &Hit) -> Result<Self> {
        let damaged = |error| Error::corrupt(format!("The document [{}] in [{INDEX}] is damaged: {error}.", hit.id()));
        let saved: Self = serde_json::from_str(hit.source()).map_err(damaged)?;
        Ok(Self { id: hit.id().into(), revision: hit.seq_no.zip(hit.primary_term), ..saved })
    }

    /// Stores a form's title and description, and its parameters named in `view`. With no `id`, it makes a new one.
    pub async fn save_view(node: &Node, kind: SavedKind, form: &Params, view: &[&str]) -> Result<Self> {
        let mut saved = if form.has("id") { Self::get(node, form.get("id")).await? } else { Self::new(kind, "") };
        saved.title = form.require("title", "a title")?.into();
        (saved.description, saved.view) = (form.get("description").into(), form.only(view).to_string());
        saved.store(node).await?;
        Ok(saved)
    }

    /// Fails if someone else has changed it since it was read.
    pub async fn store(&self, node: &Node) -> Result<()> {
        if self.revision.is_none() {
            create_index(node).await?;
        }
        self.write(node, Action::Index, json!(self).to_string()).await
    }

    pub async fn delete(&self, node: &Node) -> Result<()> {
        self.write(node, Action::Delete, String::new()).await
    }

    async fn write(&self, node: &Node, action: Action, source: String) -> Result<()> {
        let (if_seq_no, if_primary_term) = self.revision.unzip();
        let operation = Operation {
            action: action.into(),
            index: INDEX.into(),
            id: Some(self.id.clone()),
            source: source.into(),
            pipeline: "_none".into(),
            options: Some(OperationOptions { if_seq_no, if_primary_term, ..Default::default() }.into()),
        };
        super::write(node, operation).await
    }
}

async fn create_index(node: &Node) -> Result<()> {
    let fields = json!({"kind": {"type": "keyword"}, "version": {"type": "integer"}});
    let definition = json!({"settings": {"hidden": true}, "mappings": {"dynamic": false, "properties": fields}});
    let request = CreateIndexRequest { name: INDEX.into(), definition: definition.to_string() };
    match call!(node, IndexServiceClient.create_index(request)).await {
        Err(error) if error.kind() != Kind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}
