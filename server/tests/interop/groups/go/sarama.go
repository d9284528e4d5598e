package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/IBM/sarama"
)

func runSarama(ctx context.Context, m member) error {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Enable = false
	config.Consumer.Group.Session.Timeout = sessionTimeout
	config.Consumer.Group.Heartbeat.Interval = heartbeatInterval
	config.Consumer.Group.Rebalance.Retry.Backoff = heartbeatInterval
	config.Consumer.Retry.Backoff = heartbeatInterval
	if m.protocol == "cooperative" {
		sticky := sarama.NewBalanceStrategyCooperativeSticky()
		config.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{sticky}
	}
	client, err := sarama.NewClient(m.brokers, config)
	if err != nil {
		return err
	}
	group, err := sarama.NewConsumerGroupFromClient(m.group, client)
	if err != nil {
		return err
	}
	for ctx.Err() == nil {
		if err := group.Consume(ctx, []string{m.topic}, handler{client, m.group}); err != nil {
			log.Print(err)
			time.Sleep(heartbeatInterval)
		}
	}
	return group.Close()
}

type handler struct {
	client sarama.Client
	group  string
}

func (handler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (handler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h handler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for record := range claim.Messages() {
		fmt.Println("read", record.Partition, record.Offset, string(record.Value))
		if generation := session.GenerationID(); h.commit(session.MemberID(), generation, record) {
			fmt.Println("committed", record.Partition, record.Offset+1, generation)
		}
	}
	return nil
}

// commit sends the request itself, because the session's Commit does not say how it went.
func (h handler) commit(member string, generation int32, record *sarama.ConsumerMessage) bool {
	request := &sarama.OffsetCommitRequest{
		Version:                 7,
		ConsumerGroup:           h.group,
		ConsumerID:              member,
		ConsumerGroupGeneration: generation,
	}
	request.AddBlockWithLeaderEpoch(record.Topic, record.Partition, record.Offset+1, -1, 0, "")
	coordinator, err := h.client.Coordinator(h.group)
	if err != nil {
		return false
	}
	response, err := coordinator.CommitOffset(request)
	return err == nil && response.Errors[record.Topic][record.Partition] == sarama.ErrNoError
}
