//! What is ingested: generated logs and orders, and real Filebeat pipelines.

use std::path::Path;

use chrono::{DateTime, Utc};
use rand::prelude::*;
use serde_json::{Map, Value, json};

pub const ACCESS: &str = "access";
pub const ORDERS: &str = "orders";

/// Each with the divisor of its number of documents. OpenSearch takes over a millisecond for an auditd line.
pub const FILEBEAT_CASES: [(&str, usize); 3] =
    [("filebeat2020-nginx-access", 5), ("filebeat2020-system-auth", 5), ("filebeat2024-auditd-log", 25)];
const WORDS: [&str; 24] = [
    "garden", "kettle", "linen", "copper", "walnut", "lantern", "basket", "ceramic", "wool", "marble", "cedar",
    "glass", "folding", "outdoor", "travel", "kitchen", "striped", "vintage", "compact", "woven", "desk", "mirror",
    "shelf", "rug",
];

type Generate = dyn Fn(&mut StdRng, usize) -> Value + Sync;

pub struct Workload {
    pub title: String,
    pub index: String,
    pub documents: usize,
    pub has_ids: bool,
    pub pipelines: Map<String, Value>,
    pub entry: Option<String>,
    pub mapping: Value,
    pub generate: Box<Generate>,
}

pub fn generated(documents: usize) -> [Workload; 3] {
    [access_logs(documents), firewall_logs(documents), orders(documents)]
}

impl Workload {
    pub fn new(title: &str, index: &str, documents: usize, properties: Value, generate: Box<Generate>) -> Self {
        // As in Elastic's own templates. The default of text with a keyword beside it would cost OpenSearch more.
        let strings = json!({"match_mapping_type": "string", "mapping": {"type": "keyword", "ignore_above": 1024}});
        let mapping =
            json!({"dynamic_templates": [{"strings": strings}], "date_detection": false, "properties": properties});
        let (title, index) = (title.into(), index.into());
        Self { title, index, documents, has_ids: false, pipelines: Map::new(), entry: None, mapping, generate }
    }

    fn through(mut self, processors: Value) -> Self {
        self.pipelines.insert(self.index.clone(), json!({"processors": processors}));
        Self { entry: Some(self.index.clone()), ..self }
    }
}

fn log_fields() -> Value {
    json!({"@timestamp": {"type": "date"}, "message": {"type": "text"}})
}

pub fn moment(number: usize) -> DateTime<Utc> {
    DateTime::from_timestamp(1_780_000_000 + number as i64, 0).expect("a date in range")
}

fn pick<T: Copy>(random: &mut StdRng, choices: &[T]) -> T {
    *choices.choose(random).expect("a choice")
}

/// A few values are common and most are rare, as in real traffic.
pub fn skewed(random: &mut StdRng, count: u32) -> u32 {
    (random.random::<f64>().powi(3) * f64::from(count)) as u32
}

fn address(random: &mut StdRng) -> std::net::Ipv4Addr {
    nth_address(skewed(random, 200_000))
}

pub fn nth_address(number: u32) -> std::net::Ipv4Addr {
    (number.wrapping_mul(2_654_435_761) | 1 << 24).into()
}

fn page(random: &mut StdRng) -> String {
    let number = skewed(random, 50_000) as usize;
    format!("/products/{}/{}-{}-{number}", WORDS[number % 24], WORDS[number / 24 % 24], WORDS[number / 576 % 24])
}

pub fn access_logs(documents: usize) -> Workload {
    let generate = |random: &mut StdRng, number: usize| {
        let (client, time) = (address(random), moment(number).format("%d/%b/%Y:%H:%M:%S %z"));
        let verb = pick(random, &["GET", "GET", "GET", "GET", "GET", "POST", "HEAD"]);
        let status = pick(random, &[200, 200, 200, 200, 200, 200, 200, 304, 301, 404, 500]);
        let bytes = if status == 304 { "-".into() } else { random.random_range(200..300_000).to_string() };
        let referrer =
            if random.random_bool(0.3) { "-".into() } else { format!("https://shop.example{}", page(random)) };
        let system =
            pick(random, &["Windows NT 10.0; Win64; x64", "Macintosh; Intel Mac OS X 10_15_7", "X11; Linux x86_64"]);
        let version = 140 - skewed(random, 40);
        let agent = format!(
            "Mozilla/5.0 ({system}) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/{version}.0.0.0 Safari/537.36"
        );
        let path = page(random);
        json!({"message": format!(r#"{client} - - [{time}] "{verb} {path} HTTP/1.1" {status} {bytes} "{referrer}" "{agent}""#)})
    };
    Workload::new("Access logs through grok, date and convert", ACCESS, documents, log_fields(), Box::new(generate))
        .through(json!([
            {"grok": {"field": "message", "patterns": ["%{COMBINEDAPACHELOG}"]}},
            {"date": {"field": "timestamp", "formats": ["dd/MMM/yyyy:HH:mm:ss Z"]}},
            {"convert": {"field": "bytes", "type": "long", "ignore_missing": true}},
        ]))
}

fn firewall_logs(documents: usize) -> Workload {
    let generate = |random: &mut StdRng, number: usize| {
        let (time, host) = (moment(number).format("%FT%TZ"), random.random_range(1..20));
        let (action, protocol) =
            (pick(random, &["allow", "allow", "allow", "deny"]), pick(random, &["tcp", "tcp", "udp"]));
        let ends = format!("src={} dst={}", address(random), address(random));
        let ports =
            format!("spt={} dpt={}", random.random_range(1024..65_535), pick(random, &[22, 53, 80, 443, 443, 8080]));
        let sizes = format!("sent={} received={}", skewed(random, 1_000_000), skewed(random, 5_000_000));
        json!({"message": format!("{time} fw-{host} traffic: action={action} proto={protocol} {ends} {ports} {sizes}")})
    };
    let script = "long total = Long.parseLong(ctx.fw.sent) + Long.parseLong(ctx.fw.received); ctx.bytes = total; \
                  ctx.size = total > params.large ? 'large' : 'small'; ctx.service = params.ports.getOrDefault(ctx.fw.dpt, 'other');";
    let params = json!({"large": 1_000_000, "ports": {"22": "ssh", "53": "dns", "80": "http", "443": "https"}});
    Workload::new(
        "Firewall logs through dissect, kv and Painless",
        "firewall",
        documents,
        log_fields(),
        Box::new(generate),
    )
    .through(json!([
        {"dissect": {"field": "message", "pattern": "%{@timestamp} %{host} %{kind}: %{pairs}"}},
        {"kv": {"field": "pairs", "field_split": " ", "value_split": "=", "target_field": "fw"}},
        {"script": {"source": script, "params": params}},
        {"set": {"if": "ctx.fw?.action == 'deny'", "field": "alert", "value": true}},
        {"remove": {"field": "pairs"}},
    ]))
}

pub fn orders(documents: usize) -> Workload {
    let generate = move |random: &mut StdRng, number: usize| {
        let (mut lines, mut cents, mut quantity) = (Vec::new(), 0, 0);
        for _ in 0..random.random_range(1..=4) {
            let (product, count) = (skewed(random, 5_000) as usize, random.random_range(1..=3));
            let (name, price) =
                (format!("{} {}", WORDS[product % 24], WORDS[product / 24 % 24]), 199 + product * 7 % 9_000);
            lines.push(json!({"sku": format!("SKU-{product}"), "name": name, "quantity": count, "price": price as f64 / 100.0}));
            (cents, quantity) = (cents + price * count, quantity + count);
        }
        let customer = random.random_range(0..documents.div_ceil(10));
        let country = ["DE", "FR", "GB", "US", "NL", "SE", "JP"][customer % 7];
        json!({
            "ordered_at": moment(number).to_rfc3339(),
            "customer": {"id": format!("customer-{customer}"), "country": country},
            "status": pick(random, &["paid", "paid", "paid", "shipped", "refunded"]),
            "lines": lines,
            "quantity": quantity,
            "total": cents as f64 / 100.0,
        })
    };
    let lines = json!({"properties": {"name": {"type": "text"}, "price": {"type": "double"}}});
    let properties = json!({"ordered_at": {"type": "date"}, "total": {"type": "double"}, "lines": lines});
    Workload {
        has_ids: true,
        ..Workload::new("Nested orders with ids", ORDERS, documents, properties, Box::new(generate))
    }
}

/// The case's own sample events, drawn at random. Those that it expects to fail or be dropped are left out.
pub fn filebeat(name: &str, documents: usize, shared: &Path) -> Workload {
    let path = shared.join(format!("cases/pipelines/{name}.json"));
    let text = std::fs::read(&path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()));
    let case: Value = serde_json::from_slice(&text).expect("a pipeline case");
    let list = |key: &str| case[key].as_array().cloned().expect("a list");
    let is_stored = |result: &Value| result.is_object() && result.get("__error__").or(result.get("error")).is_none();
    let samples: Vec<Value> =
        list("docs").into_iter().zip(list("expected")).filter(|pair| is_stored(&pair.1)).map(|pair| pair.0).collect();
    let generate = move |random: &mut StdRng, number: usize| {
        let mut event = samples.choose(random).expect("a sample").clone();
        event["log"]["offset"] = json!(number * 200);
        event
    };
    Workload {
        pipelines: case["pipelines"].as_object().cloned().expect("pipelines"),
        entry: case["entry"].as_str().map(String::from),
        ..Workload::new(&format!("Pipeline {name}"), name, documents, log_fields(), Box::new(generate))
    }
}
