//! `sluicer demo`: the main job on a made-up shop, done through the public gRPC API.

mod shop;

use std::time::Instant;

use anyhow::{Context, Result, bail};
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use serde_json::{Value, json};
use sluicer_catalog::selector;
use sluicer_proto::enrich::v1::enrich_service_client::EnrichServiceClient;
use sluicer_proto::enrich::v1::{ExecutePolicyRequest, PutPolicyRequest};
use sluicer_proto::ingest::v1::document_service_client::DocumentServiceClient;
use sluicer_proto::ingest::v1::index_service_client::IndexServiceClient;
use sluicer_proto::ingest::v1::pipeline_service_client::PipelineServiceClient;
use sluicer_proto::ingest::v1::stream_bulk_response::Answer;
use sluicer_proto::ingest::v1::{
    BulkRequest, CreateIndexRequest, Operation, Outcome, Pipeline, PutPipelineRequest, StreamBulkRequest,
};
use sluicer_proto::query::v1::SearchRequest;
use sluicer_proto::query::v1::query_service_client::QueryServiceClient;
use sluicer_proto::transform::v1::transform_service_client::TransformServiceClient;
use sluicer_proto::transform::v1::{CreateTransformRequest, StartTransformRequest};
use sluicer_rpc::{CallContext, Node, Principal, client, error_from_proto};

use self::shop::Shop;
use crate::serve::{self, Addresses, Server};

const BATCH: usize = 2_000;

/// Each is the query of an address of the console's chart editor.
const CHARTS: [&str; 9] = [
    "index=orders&kind=metric&title=Revenue&metric=sum&of=total",
    "index=orders&kind=metric&title=Orders",
    "index=orders&kind=metric&title=Customers&metric=cardinality&of=customer",
    "index=web&kind=metric&title=Page+views",
    "index=orders&kind=map&title=Revenue+by+place&metric=sum&of=total&by=location",
    "index=web&kind=line&title=Page+views+over+time&by=@timestamp",
    "index=orders&kind=pie&title=Revenue+by+category&metric=sum&of=total&by=product.category",
    "index=orders&kind=bar&title=Best+sellers&by=product.name&size=5",
    "index=web&kind=documents&title=Latest+server+errors&q=response:500&c=clientip&c=request&c=product.name&size=5",
];

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    addresses: Addresses,
    /// How many log lines to generate. There is an order for every ten
    #[arg(long, value_name = "COUNT", default_value_t = 500_000, value_parser = clap::value_parser!(u32).range(1_000..))]
    lines: u32,
}

pub async fn run(options: Options) -> Result<()> {
    let folder =
        tempfile::Builder::new().prefix("sluicer-demo-").tempdir().context("cannot create a temporary folder")?;
    let server = Server::start(serve::Options::one_process(folder.path().into(), options.addresses)).await?;
    CallContext::of(Principal::Operator).scope(show(&server, options.lines as usize)).await?;
    server.run().await
}

async fn show(server: &Server, lines: usize) -> Result<()> {
    let node = server.node();
    println!();
    load(node, "products", shop::PRODUCTS, Shop::product).await?;
    define_pipelines(node).await?;
    load(node, "web", lines, Shop::log_line).await?;
    load(node, "orders", lines / 10, Shop::order).await?;
    pivot(node).await?;
    print_categories(node).await?;
    let urls = server.urls().context("the gateway is not running")?;
    let about = "A week in a made-up shop. Click a value, or drag on the map, to filter every chart.";
    let dashboard = sluicer_console::create_dashboard(node, "Shop", about, &CHARTS).await?;
    println!("\nOpen the dashboard:\n\n  {}{dashboard}", urls.web);
    print_suggestions(&urls.rest);
    Ok(())
}

async fn define_pipelines(node: &Node) -> Result<()> {
    let policy = json!({"match": {"indices": "products", "match_field": "sku", "enrich_fields": ["name", "category"]}});
    let mut enrich = client!(node, EnrichServiceClient);
    enrich.put_policy(PutPolicyRequest { name: "products".into(), definition: policy.to_string() }).await?;
    enrich.execute_policy(ExecutePolicyRequest { name: "products".into(), ..Default::default() }).await?;

    let add_product = json!({"enrich": {"policy_name": "products", "field": "sku", "target_field": "product"}});
    let web = json!([
        {"grok": {"field": "message", "patterns": ["%{COMBINEDAPACHELOG}"]}},
        {"date": {"field": "timestamp", "formats": ["dd/MMM/yyyy:HH:mm:ss Z"]}},
        {"convert": {"field": "bytes", "type": "long"}},
        {"dissect": {"field": "request", "pattern": "/products/%{sku}"}},
        add_product,
    ]);
    let place = json!({"location": {"type": "geo_point"}});
    for (id, processors, fields) in [("web", web, json!({})), ("orders", json!([add_product]), place)] {
        let pipeline = Some(Pipeline { id: id.into(), definition: json!({"processors": processors}).to_string() });
        client!(node, PipelineServiceClient).put_pipeline(PutPipelineRequest { pipeline, if_version: None }).await?;
        let definition = json!({"settings": {"default_pipeline": id}, "mappings": {"properties": fields}}).to_string();
        client!(node, IndexServiceClient).create_index(CreateIndexRequest { name: id.into(), definition }).await?;
    }
    Ok(())
}

async fn load(node: &Node, index: &'static str, count: usize, generate: fn(&mut Shop, usize) -> Value) -> Result<()> {
    let mut shop = Shop::new(chrono::Utc::now());
    let batches = (0..count).step_by(BATCH).map(move |first| {
        let operation =
            |number| Operation { source: generate(&mut shop, number).to_string().into(), ..Operation::default() };
        let operations = (first..count.min(first + BATCH)).map(operation).collect();
        StreamBulkRequest { batch: Some(BulkRequest { index: index.into(), operations, ..Default::default() }) }
    });
    let style = ProgressStyle::with_template("{prefix:<11} {bar:40} {human_pos} of {human_len}")?;
    let bar = ProgressBar::new(count as u64).with_style(style).with_prefix(index);
    let (started, mut rejected) = (Instant::now(), 0);
    let mut answers =
        client!(node, DocumentServiceClient).stream_bulk(futures::stream::iter(batches)).await?.into_inner();
    while let Some(reply) = answers.message().await? {
        let results = match reply.answer {
            Some(Answer::Batch(batch)) => batch.results,
            Some(Answer::Error(error)) => return Err(error_from_proto(error).into()),
            None => bail!("a batch got no answer"),
        };
        rejected += results.iter().filter(|result| result.outcome() == Outcome::Failed).count();
        bar.inc(results.len() as u64);
    }
    bar.finish_and_clear();
    let kept = if rejected == 0 { String::new() } else { format!(", and {rejected} broken kept in {index}::failures") };
    println!(
        "{index:<11} {} stored in {:.2} s{kept}",
        HumanCount((count - rejected) as u64),
        started.elapsed().as_secs_f64()
    );
    Ok(())
}

async fn pivot(node: &Node) -> Result<()> {
    let orders = json!({"exists": {"field": "order"}});
    let definition = json!({
        "source": {"index": ["web", "orders"]},
        "dest": {"index": "categories"},
        "pivot": {
            "group_by": {"category": {"terms": {"field": "product.category.keyword"}}},
            "aggs": {
                "views": {"value_count": {"field": "bytes"}},
                "orders": {"filter": orders},
                "customers": {"cardinality": {"field": "customer.keyword"}},
                "revenue": {"sum": {"field": "total"}},
            },
        },
    });
    let (started, id, mut transforms) = (Instant::now(), "categories", client!(node, TransformServiceClient));
    let create = CreateTransformRequest { id: id.into(), definition: definition.to_string(), ..Default::default() };
    transforms.create_transform(create).await?;
    transforms.start_transform(StartTransformRequest { id: id.into(), wait: true }).await?;
    println!("{id:<11} pivoted from web and orders in {:.2} s", started.elapsed().as_secs_f64());
    Ok(())
}

async fn print_categories(node: &Node) -> Result<()> {
    let body = json!({"sort": [{"revenue": "desc"}]}).to_string();
    let search = SearchRequest { indices: Some(selector(["categories"])), body, ..Default::default() };
    println!("\n{:<10}{:>10}{:>10}{:>11}{:>14}", "category", "views", "orders", "customers", "revenue");
    for hit in client!(node, QueryServiceClient).search(search).await?.into_inner().hits {
        let row: Value = serde_json::from_str(hit.source())?;
        let [views, orders, customers, revenue] =
            ["views", "orders", "customers", "revenue"].map(|name| row[name].as_f64().unwrap_or(0.0));
        println!(
            "{:<10}{views:>10}{orders:>10}{customers:>11}{revenue:>14.2}",
            row["category"].as_str().unwrap_or_default()
        );
    }
    Ok(())
}

fn print_suggestions(url: &str) {
    let login = if url.starts_with("https:") { ", with -u elastic and --cacert for the CA above" } else { "" };
    println!(
        r#"
Try these in another terminal{login}:

  curl '{url}/_cat/indices?v'
  curl '{url}/web/_search?q=response:500&size=1&pretty'
  curl '{url}/web::failures/_search?size=1&pretty'
  curl '{url}/orders/_search?size=0&pretty' --json '{{"aggs":{{"best":{{"terms":{{"field":"product.name.keyword","size":3}}}}}}}}'

The demo's data is deleted when it stops. `sluicer serve` keeps yours."#
    );
}
