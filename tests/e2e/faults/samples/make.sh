#!/bin/bash
# Writes a data folder that has every kind of stored thing, for formats.rs: make.sh BINARY NAME
# Add a sample whenever a stored format changes, and never change or remove one.
set -euo pipefail
sluicer=$(realpath "$1") sample=$(realpath "$(dirname "$0")")/$2 work=$(mktemp -d)
mkdir "$sample"
cd "$work"
"$sluicer" serve --data data --location lake=. --http 127.0.0.1:0 --web 127.0.0.1:0 --grpc 127.0.0.1:0 >printed &
server=$!
trap 'kill -9 $server; rm -r "$work"' EXIT
until grep -q ready printed; do sleep 0.1; done
address() { awk -v label="$1" '$1 == label { print $2 }' printed; }
send() { curl -sS --fail-with-body -H content-type:application/json -X "$2" "$(address "$1")$3" --data-binary "${4:-}" "${@:5}"; echo; }
rest() { send REST "$@"; }
client() { "$sluicer" "$@" --server "$(address gRPC)"; }

# Definitions
rest PUT /_cluster/settings '{"persistent": {"search.max_keep_alive": "2h"}}'
rest PUT /_scripts/double '{"script": {"lang": "painless", "source": "ctx.amount *= 2"}}'
rest PUT /_ingest/pipeline/double '{"processors": [{"script": {"id": "double"}}]}'
rest PUT /_ilm/policy/large '{"policy": {"phases": {"hot": {"actions": {"rollover": {"max_docs": 1000}}}}}}'
rest PUT /_component_template/kept '{"template": {"settings": {"index.lifecycle.name": "large"}}}'
rest PUT /_index_template/logs '{"index_patterns": ["logs"], "data_stream": {}, "composed_of": ["kept"]}'
rest PUT /_template/old '{"index_patterns": ["old-*"], "settings": {"number_of_shards": 3}}'
for day in 1 2; do
  rest POST /logs/_doc "{\"@timestamp\": \"2024-01-0$day\", \"message\": \"day $day\"}"
  rest POST /logs/_rollover
done

# Rows that are sealed, loaded, only in the journal, replaced, deleted and rejected, with transforms that follow them
rest PUT /sales '{"settings": {"number_of_shards": 2, "index.failure_store.retention": "36500d"},
  "aliases": {"north": {"filter": {"term": {"shop": "a"}}}},
  "mappings": {"properties": {"shop": {"type": "keyword"}, "amount": {"type": "long"}, "at": {"type": "date"},
    "ip": {"type": "ip"}, "place": {"type": "geo_point"}, "lines": {"type": "nested"}}}}'
sale() { rest PUT "/sales/_doc/$1" "{\"shop\": \"$2\", \"amount\": $3, \"at\": $3${4:-}}"; }
sale 1 a 10 ', "ip": "10.0.0.1", "place": [2.35, 48.85], "lines": [{"sku": "x", "n": 1}, {"sku": "y", "n": 2}],
  "note": "Crème brûlée", "tags": ["p", "q"], "price": 1.5, "paid": true'
sale 2 a 20; sale 3 b 30; sale 4 b 40; sale '5?routing=r' b 50
follow() {
  rest PUT "/_transform/$1" "{\"source\": {\"index\": \"sales\"}, \"dest\": {\"index\": \"$1\"}, \"sync\": {\"time\": {\"field\": \"at\"}}, $2}"
  rest POST "/_transform/$1/_start?wait_for_completion=true"
}
follow totals '"pivot": {"group_by": {"shop": {"terms": {"field": "shop"}}}, "aggs": {
  "sum": {"sum": {"field": "amount"}}, "max": {"max": {"field": "amount"}}, "mean": {"avg": {"field": "amount"}},
  "kinds": {"cardinality": {"field": "amount"}}, "spread": {"percentiles": {"field": "amount", "percents": [100]}}}}'
follow newest '"latest": {"unique_key": ["shop"], "sort": "at"}'
rest DELETE /sales/_doc/2
rest POST /sales/_flush
printf 'shop,amount,at\nc,60,1970-01-02\nc,70,1970-01-03\n' >march.csv
client load march.csv --index sales --name march
sale 3 b 35; rest DELETE /sales/_doc/4
sale 6 a 80
rest PUT /sales/_doc/7 '{"shop": "a", "amount": "many"}' || true
for transform in totals newest; do rest POST "/_transform/$transform/_schedule_now?wait_for_completion=true"; done
rest POST '/_reindex?wait_for_completion=false' '{"source": {"index": "logs"}, "dest": {"index": "copy"}}' | cut -d'"' -f4 >"$sample/task"
rest GET "/_tasks/$(cat "$sample/task")?wait_for_completion=true"
rest POST /copy/_close

# Enrich tables
rest PUT /shops/_doc/a '{"shop": "a", "town": "Oslo"}'
rest PUT /networks '{"mappings": {"properties": {"cidr": {"type": "ip_range"}}}}'
rest PUT /networks/_doc/1 '{"cidr": "10.0.0.0/8", "office": "Lyon"}'
rest PUT /_enrich/policy/shops '{"match": {"indices": "shops", "match_field": "shop.keyword", "enrich_fields": ["town"], "refresh": "live"}}'
rest PUT /_enrich/policy/networks '{"range": {"indices": "networks", "match_field": "cidr", "enrich_fields": ["office"]}}'
for policy in shops networks; do rest PUT "/_enrich/policy/$policy/_execute"; done
rest PUT /_ingest/pipeline/enrich '{"processors": [{"enrich": {"policy_name": "shops", "field": "shop", "target_field": "in"}},
  {"enrich": {"policy_name": "networks", "field": "ip", "target_field": "from"}}]}'

# A table with an uploaded segment and a deleted key
send Web POST /schemas '{"schemaName": "people", "primaryKeyColumns": ["id"],
  "dimensionFieldSpecs": [{"name": "id", "dataType": "INT"}, {"name": "gone", "dataType": "BOOLEAN"}],
  "dateTimeFieldSpecs": [{"name": "at", "dataType": "LONG", "format": "EPOCH", "granularity": "1:DAYS"}]}'
send Web POST /tables '{"tableName": "people", "tableType": "REALTIME", "segmentsConfig": {"timeColumnName": "at"},
  "upsertConfig": {"mode": "FULL", "deleteRecordColumn": "gone"}}'
printf 'id,gone,at\n1,false,1700000000000\n2,true,1700000000000\n' >people.csv
curl -sS --fail-with-body -F file=@people.csv "$(address Web)/ingestFromFile?tableNameWithType=people_REALTIME"

# A workflow that is deployed and has run, and a dashboard
mkdir workflows
echo '{name: shop, sources: {march: {file: march.csv, columns: {shop: string, amount: long, at: date}}}}' >sluicer.yaml
echo 'tasks: {march: {load: march}, out: {from: march, write: {file: out.csv}}}' >workflows/main.yaml
client run
client deploy --location lake
curl -sS --fail-with-body -d 'title=Takings' "$(address Web)/ui/dashboard/save"

# A role, a user and an API key, which the first sample lacks
rest PUT /_security/role/reader '{"cluster": ["manage_own_api_key"], "indices": [{"names": ["logs"], "privileges": ["read"]}]}'
rest PUT /_security/user/ann '{"password": "only for this sample", "roles": ["reader"]}'
rest POST /_security/api_key '{"name": "reports"}' -u 'ann:only for this sample' | sed 's/.*"encoded":"\([^"]*\).*/\1/' >"$sample/key"

# sled writes in the background.
sleep 1
cp -r data "$sample"
