// A member on franz-go or on sarama, as its first argument says. members.py describes the other
// arguments and the output.
package main

import (
	"context"
	"log"
	"os"
	"strings"
	"time"
)

const (
	sessionTimeout    = 6 * time.Second
	heartbeatInterval = 300 * time.Millisecond
)

type member struct {
	brokers                []string
	group, topic, protocol string
}

func main() {
	ctx, leave := context.WithCancel(context.Background())
	go func() {
		_, _ = os.Stdin.Read(make([]byte, 1))
		leave()
	}()
	m := member{strings.Split(os.Args[2], ","), os.Args[3], os.Args[4], os.Args[5]}
	run := map[string]func(context.Context, member) error{"franz": runFranz, "sarama": runSarama}
	if err := run[os.Args[1]](ctx, m); err != nil {
		log.Fatal(err)
	}
}
