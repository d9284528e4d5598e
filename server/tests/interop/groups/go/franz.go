package main

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func runFranz(ctx context.Context, m member) error {
	options := []kgo.Opt{
		kgo.SeedBrokers(m.brokers...),
		kgo.ConsumerGroup(m.group),
		kgo.ConsumeTopics(m.topic),
		kgo.SessionTimeout(sessionTimeout),
		kgo.HeartbeatInterval(heartbeatInterval),
		kgo.MetadataMinAge(200 * time.Millisecond),
		kgo.FetchMaxWait(500 * time.Millisecond),
		kgo.DisableAutoCommit(),
		kgo.BlockRebalanceOnPoll(),
	}
	switch m.protocol {
	case "eager":
		options = append(options, kgo.Balancers(kgo.RangeBalancer()))
	case "consumer":
		options = append(options, kgo.ServerSideBalancer())
	}
	client, err := kgo.NewClient(options...)
	if err != nil {
		return err
	}
	defer client.CloseAllowingRebalance()
	for ctx.Err() == nil {
		records := client.PollFetches(ctx).Records()
		for _, record := range records {
			fmt.Println("read", record.Partition, record.Offset, string(record.Value))
		}
		_, generation := client.GroupMetadata()
		if len(records) > 0 && client.CommitRecords(ctx, records...) == nil {
			for _, record := range records {
				fmt.Println("committed", record.Partition, record.Offset+1, generation)
			}
		}
		client.AllowRebalance()
	}
	return nil
}
