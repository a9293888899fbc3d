// Sluicer's main job over gRPC: parse and enrich a stream of events, summarise them, watch the summary and query it.
//
//   npm install --prefix examples/node
//   node examples/node/main-job.js 127.0.0.1:9400

import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

import grpc from "@grpc/grpc-js";
import loader from "@grpc/proto-loader";

const SENSORS = [{ sensor: "s1", room: "cellar" }, { sensor: "s2", room: "attic" }, { sensor: "s3", room: "attic" }];
const READINGS = [["s1 11.5", "s2 24.0"], ["s3 27.0", "s1 12.5", "s2 offline"]];

const POLICY = { match: { indices: "sensors", match_field: "sensor", enrich_fields: ["room"] } };
const PIPELINE = {
  processors: [
    { grok: { field: "message", patterns: ["^%{WORD:sensor} %{NUMBER:celsius:double}$"] } },
    { enrich: { policy_name: "sensors", field: "sensor", target_field: "place" } },
  ],
};
const TRANSFORM = {
  source: { index: "readings" },
  dest: { index: "rooms" },
  sync: { time: { field: "@timestamp" } },
  pivot: {
    group_by: { room: { terms: { field: "place.room.keyword" } } },
    aggs: { average: { avg: { field: "celsius" } } },
  },
};

const FILES = ["enrich/v1/enrich", "ingest/v1/document", "ingest/v1/pipeline", "query/v1/change", "query/v1/sql", "transform/v1/transform"];
const includeDirs = [fileURLToPath(new URL("../../proto", import.meta.url))];
const definitions = loader.loadSync(FILES.map((file) => `sluicer/${file}.proto`), { includeDirs, enums: String, arrays: true });
const { sluicer } = grpc.loadPackageDefinition(definitions);

// A server that requires credentials needs SLUICER_API_KEY, and its authority's certificate in SLUICER_CA.
function credentials() {
  if (!process.env.SLUICER_API_KEY) return grpc.credentials.createInsecure();
  const metadata = new grpc.Metadata();
  metadata.set("authorization", `ApiKey ${process.env.SLUICER_API_KEY}`);
  const login = grpc.credentials.createFromMetadataGenerator((_, reply) => reply(null, metadata));
  return grpc.credentials.createSsl(readFileSync(process.env.SLUICER_CA)).compose(login);
}

const connect = (Service) => new Service(process.argv[2] ?? "127.0.0.1:9400", credentials());
const call = (Service, method, request) => promisify(Service.prototype[method]).call(connect(Service), request);

async function write(index, batches, pipeline = "") {
  const stream = connect(sluicer.ingest.v1.DocumentService).streamBulk();
  for (const documents of batches) {
    const operations = documents.map((document) => ({ source: Buffer.from(JSON.stringify(document)) }));
    // With a request id, a batch can be sent again after a broken stream and is still stored once.
    stream.write({ batch: { index, pipeline, operations, requestId: randomUUID() } });
  }
  stream.end();
  for await (const answer of stream) {
    if (answer.error) throw new Error(answer.error.reason);
    for (const result of answer.batch.results) {
      if (result.outcome === "OUTCOME_FAILED") console.log("rejected:", result.details.error.reason);
    }
  }
}

await write("sensors", [SENSORS]);
await call(sluicer.enrich.v1.EnrichService, "putPolicy", { name: "sensors", definition: JSON.stringify(POLICY) });
await call(sluicer.enrich.v1.EnrichService, "executePolicy", { name: "sensors" });

const pipeline = { id: "readings", definition: JSON.stringify(PIPELINE) };
await call(sluicer.ingest.v1.PipelineService, "putPipeline", { pipeline });
await write("readings", READINGS.map((lines) => lines.map((message) => ({ message }))), "readings");

const { TransformService } = sluicer.transform.v1;
await call(TransformService, "createTransform", { id: "rooms", definition: JSON.stringify(TRANSFORM) });
await call(TransformService, "startTransform", { id: "rooms", wait: true });

// The first message has a cursor. Every change after it will follow.
const watch = connect(sluicer.query.v1.ChangeService).watch({ indices: { patterns: ["rooms"] } });
const messages = watch[Symbol.asyncIterator]();
await messages.next();
await write("readings", [[{ message: "s1 15.0" }]], "readings");
for await (const { changes } of messages) {
  if (changes.length === 0) continue;
  const row = JSON.parse(changes[0].source);
  console.log("changed:", row.room, row.average);
  break;
}
watch.cancel();

const query = "SELECT room, average FROM rooms ORDER BY room";
for await (const { rows } of connect(sluicer.query.v1.SqlService).executeSql({ query })) {
  for (const { values } of rows) console.log(values[0].textValue, values[1].doubleValue);
}
