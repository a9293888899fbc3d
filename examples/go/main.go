// Sluicer's main job over gRPC: parse and enrich a stream of events, summarise them, watch the summary and query it.
//
//	cd examples/go
//	./generate.sh . example
//	go mod init example && go mod tidy
//	go run . 127.0.0.1:9400
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"

	common "example/sluicer/common/v1"
	enrich "example/sluicer/enrich/v1"
	ingest "example/sluicer/ingest/v1"
	query "example/sluicer/query/v1"
	transform "example/sluicer/transform/v1"
)

const policy = `{"match": {"indices": "sensors", "match_field": "sensor", "enrich_fields": ["room"]}}`

const pipeline = `{"processors": [
	{"grok": {"field": "message", "patterns": ["^%{WORD:sensor} %{NUMBER:celsius:double}$"]}},
	{"enrich": {"policy_name": "sensors", "field": "sensor", "target_field": "place"}}]}`

const pivot = `{
	"source": {"index": "readings"}, "dest": {"index": "rooms"}, "sync": {"time": {"field": "@timestamp"}},
	"pivot": {
		"group_by": {"room": {"terms": {"field": "place.room.keyword"}}},
		"aggs": {"average": {"avg": {"field": "celsius"}}}}}`

type documents []map[string]string

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func write(ctx context.Context, channel *grpc.ClientConn, index, pipeline string, batches ...documents) {
	stream := must(ingest.NewDocumentServiceClient(channel).StreamBulk(ctx))
	go func() {
		for number, documents := range batches {
			// With a request id, a batch can be sent again after a broken stream and is still stored once.
			id := fmt.Sprintf("%d-%d", time.Now().UnixNano(), number)
			batch := &ingest.BulkRequest{Index: index, Pipeline: pipeline, RequestId: id}
			for _, document := range documents {
				batch.Operations = append(batch.Operations, &ingest.Operation{Source: must(json.Marshal(document))})
			}
			check(stream.Send(&ingest.StreamBulkRequest{Batch: batch}))
		}
		check(stream.CloseSend())
	}()
	for answer, err := stream.Recv(); err != io.EOF; answer, err = stream.Recv() {
		if refusal := must(answer, err).GetError(); refusal != nil {
			log.Fatal(refusal.Reason)
		}
		for _, result := range answer.GetBatch().Results {
			if result.Outcome == ingest.Outcome_OUTCOME_FAILED {
				fmt.Println("rejected:", result.Details.Error.Reason)
			}
		}
	}
}

// A server that requires credentials needs SLUICER_API_KEY, and its authority's certificate in SLUICER_CA.
func connect(address string) (context.Context, *grpc.ClientConn) {
	ctx, transport := context.Background(), grpc.WithInsecure()
	if key := os.Getenv("SLUICER_API_KEY"); key != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "ApiKey "+key)
		transport = grpc.WithTransportCredentials(must(credentials.NewClientTLSFromFile(os.Getenv("SLUICER_CA"), "")))
	}
	return ctx, must(grpc.Dial(address, transport))
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("give the gRPC address, such as 127.0.0.1:9400")
	}
	ctx, channel := connect(os.Args[1])
	defer channel.Close()

	write(ctx, channel, "sensors", "", documents{
		{"sensor": "s1", "room": "cellar"}, {"sensor": "s2", "room": "attic"}, {"sensor": "s3", "room": "attic"},
	})
	policies := enrich.NewEnrichServiceClient(channel)
	must(policies.PutPolicy(ctx, &enrich.PutPolicyRequest{Name: "sensors", Definition: policy}))
	must(policies.ExecutePolicy(ctx, &enrich.ExecutePolicyRequest{Name: "sensors"}))

	readings := &ingest.Pipeline{Id: "readings", Definition: pipeline}
	must(ingest.NewPipelineServiceClient(channel).PutPipeline(ctx, &ingest.PutPipelineRequest{Pipeline: readings}))
	write(ctx, channel, "readings", "readings",
		documents{{"message": "s1 11.5"}, {"message": "s2 24.0"}},
		documents{{"message": "s3 27.0"}, {"message": "s1 12.5"}, {"message": "s2 offline"}})

	transforms := transform.NewTransformServiceClient(channel)
	must(transforms.CreateTransform(ctx, &transform.CreateTransformRequest{Id: "rooms", Definition: pivot}))
	must(transforms.StartTransform(ctx, &transform.StartTransformRequest{Id: "rooms", Wait: true}))

	// The first message has a cursor. Every change after it will follow.
	rooms := &query.WatchRequest{Indices: &common.IndexSelector{Patterns: []string{"rooms"}}}
	watch := must(query.NewChangeServiceClient(channel).Watch(ctx, rooms))
	message := must(watch.Recv())
	write(ctx, channel, "readings", "readings", documents{{"message": "s1 15.0"}})
	for len(message.Changes) == 0 {
		message = must(watch.Recv())
	}
	var row map[string]any
	check(json.Unmarshal(message.Changes[0].Source, &row))
	fmt.Println("changed:", row["room"], row["average"])

	sql := &query.ExecuteSqlRequest{Query: "SELECT room, average FROM rooms ORDER BY room"}
	pages := must(query.NewSqlServiceClient(channel).ExecuteSql(ctx, sql))
	for page, err := pages.Recv(); err != io.EOF; page, err = pages.Recv() {
		for _, row := range must(page, err).Rows {
			fmt.Println(row.Values[0].GetTextValue(), row.Values[1].GetDoubleValue())
		}
	}
}
