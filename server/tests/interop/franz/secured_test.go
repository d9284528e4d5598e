//go:build security

// The suite in ../security runs these, against the node that it has set up.
package franz

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

func encrypted(t *testing.T, certificates ...tls.Certificate) kgo.Opt {
	authority, err := os.ReadFile(os.Getenv("CA"))
	roots := x509.NewCertPool()
	if err != nil || !roots.AppendCertsFromPEM(authority) {
		t.Fatal("no authority: ", err)
	}
	return kgo.DialTLSConfig(&tls.Config{RootCAs: roots, Certificates: certificates})
}

func mechanisms(password string) []sasl.Mechanism {
	salted := scram.Auth{User: "alice", Pass: password}
	simple := plain.Auth{User: "alice", Pass: password}
	return []sasl.Mechanism{simple.AsMechanism(), salted.AsSha256Mechanism(), salted.AsSha512Mechanism()}
}

// echo produces a record through a listener and reads it in a group, once each round.
func echo(listener, name string, rounds int, options ...kgo.Opt) error {
	topic := "alice-franz-" + listener + "-" + name
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(os.Getenv(listener)),
		kgo.AllowAutoTopicCreation(), kgo.MetadataMinAge(50*time.Millisecond),
		kgo.FetchMaxWait(100*time.Millisecond), kgo.ConsumerGroup(topic))...)
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if err := client.Ping(ctx); err != nil {
		return err
	}
	for round := range rounds {
		time.Sleep(time.Duration(min(round, 1)) * 500 * time.Millisecond)
		record := &kgo.Record{Topic: topic, Value: bytes.Repeat([]byte{byte(round)}, 100_000)}
		if err := client.ProduceSync(ctx, record).FirstErr(); err != nil {
			return err
		}
		client.AddConsumeTopics(topic)
		fetches := client.PollRecords(ctx, 1)
		if err := fetches.Err(); err != nil {
			return err
		}
		if !bytes.Equal(fetches.Records()[0].Value, record.Value) {
			return errors.New("another value came back")
		}
	}
	return nil
}

func TestSecuredByCertificate(t *testing.T) {
	identity, err := tls.LoadX509KeyPair(os.Getenv("IDENTITY"), os.Getenv("IDENTITY"))
	if err = errors.Join(err, echo("MUTUAL_TLS", "alice", 1, encrypted(t, identity))); err != nil {
		t.Fatal(err)
	}
}

func TestSecuredByEachMechanism(t *testing.T) {
	for _, it := range mechanisms(os.Getenv("PASSWORD")) {
		err := errors.Join(
			echo("SASL_PLAINTEXT", it.Name(), 1, kgo.SASL(it)),
			echo("SASL_SSL", it.Name(), 1, kgo.SASL(it), encrypted(t)),
		)
		if err != nil {
			t.Error(it.Name(), err)
		}
	}
	for _, it := range mechanisms("wrong") {
		if err := echo("SASL_PLAINTEXT", "wrong", 1, kgo.SASL(it)); !errors.Is(err, kerr.SaslAuthenticationFailed) {
			t.Error(it.Name(), " with a wrong password: ", err)
		}
	}
}

func TestSecuredForLongerThanASession(t *testing.T) {
	if err := echo("RENEWING", "alice", 6, kgo.SASL(mechanisms(os.Getenv("PASSWORD"))[1]), encrypted(t)); err != nil {
		t.Fatal(err)
	}
}
