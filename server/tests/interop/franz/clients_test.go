// Package franz tests franz-go against the brokers in $BOOTSTRAP.
package franz

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"
)

const partitions, perPartition = 6, 500

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func connect(t *testing.T, options ...kgo.Opt) (context.Context, *kgo.Client) {
	seeds := kgo.SeedBrokers(strings.Split(os.Getenv("BOOTSTRAP"), ",")...)
	client := must(kgo.NewClient(append(options, seeds, kgo.MetadataMinAge(50*time.Millisecond))...))
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	t.Cleanup(client.Close)
	t.Cleanup(cancel)
	return ctx, client
}

// Kafka answers an admin request a moment before its brokers act on it.
func eventually(ctx context.Context, t *testing.T, what string, check func() bool) {
	t.Helper()
	for !check() {
		if ctx.Err() != nil {
			t.Fatalf("never true: %s", what)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func value(partition int32, offset int64) string {
	return strings.Repeat(fmt.Sprintf("%d@%d ", partition, offset), 10)
}

// roundTrip fills a replicated topic, and reads partition N back from offset 10 N.
func roundTrip(t *testing.T, options ...kgo.Opt) {
	topic := strings.ReplaceAll(t.Name(), "/", "-")
	ctx, client := connect(t, append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	must(kadm.NewClient(client).CreateTopic(ctx, partitions, 3, nil, topic))

	var records []*kgo.Record
	next, starts, unread := map[int32]int64{}, map[int32]kgo.Offset{}, int64(0)
	for partition := range int32(partitions) {
		for offset := range int64(perPartition) {
			records = append(records, &kgo.Record{Topic: topic, Partition: partition, Value: []byte(value(partition, offset))})
		}
		next[partition] = 10 * int64(partition)
		starts[partition] = kgo.NewOffset().At(next[partition])
		unread += perPartition - next[partition]
	}
	if err := client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		t.Fatal(err)
	}

	_, consumer := connect(t, append(options, kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: starts}))...)
	for unread > 0 {
		fetches := consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			t.Fatal(err)
		}
		for _, record := range fetches.Records() {
			offset := next[record.Partition]
			if record.Offset != offset || string(record.Value) != value(record.Partition, offset) {
				t.Fatalf("expected offset %d, got %+v", offset, record)
			}
			next[record.Partition]++
			unread--
		}
	}
}

func TestEveryCodec(t *testing.T) {
	for name, codec := range map[string]kgo.CompressionCodec{
		"none":   kgo.NoCompression(),
		"gzip":   kgo.GzipCompression(),
		"snappy": kgo.SnappyCompression(),
		"lz4":    kgo.Lz4Compression(),
		"zstd":   kgo.ZstdCompression(),
	} {
		t.Run(name, func(t *testing.T) { roundTrip(t, kgo.ProducerBatchCompression(codec)) })
	}
}

func TestOlderProtocols(t *testing.T) {
	for name, versions := range map[string]*kversion.Versions{
		"1.0": kversion.V1_0_0(),
		"2.1": kversion.V2_1_0(),
		"2.8": kversion.V2_8_0(),
		"3.5": kversion.V3_5_0(),
	} {
		t.Run(name, func(t *testing.T) { roundTrip(t, kgo.MaxVersions(versions)) })
	}
}

func TestSmallFetchesAndWeakAcknowledgements(t *testing.T) {
	roundTrip(t, kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite(),
		kgo.ProducerBatchMaxBytes(2048), kgo.FetchMaxBytes(1024), kgo.FetchMaxWait(10*time.Millisecond))
}

func TestAdministeringATopic(t *testing.T) {
	const topic = "administered"
	ctx, client := connect(t)
	admin := kadm.NewClient(client)
	count := func() int { return len(must(admin.ListTopics(ctx, topic))[topic].Partitions) }

	must(admin.CreateTopic(ctx, 2, 2, nil, topic))
	if _, err := admin.CreateTopic(ctx, 2, 2, nil, topic); !errors.Is(err, kerr.TopicAlreadyExists) {
		t.Fatalf("creating it twice gave %v", err)
	}
	must(admin.UpdatePartitions(ctx, 5, topic))
	eventually(ctx, t, "it has grown", func() bool { return count() == 5 })

	change := kadm.AlterConfig{Op: kadm.SetConfig, Name: "retention.ms", Value: kadm.StringPtr("9000000")}
	must(admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{change}, topic))
	eventually(ctx, t, "its setting has changed", func() bool {
		for _, config := range must(admin.DescribeTopicConfigs(ctx, topic))[0].Configs {
			if config.Key == change.Name {
				return config.MaybeValue() == *change.Value
			}
		}
		return false
	})

	must(admin.DeleteTopic(ctx, topic))
	eventually(ctx, t, "it is gone", func() bool { return count() == 0 })
}
