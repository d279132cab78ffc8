// Command deploys prints how each deploy ends. It reads the context that `mcp context` saves.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log"

	"github.com/nats-io/jsm.go/natscontext"
	"github.com/nats-io/nats.go"

	"github.com/metacircular/mcp/subjects"
)

func main() {
	nc, err := natscontext.Connect("mcp", nats.MaxReconnects(-1))
	if err != nil {
		log.Fatal(err)
	}
	ends := subjects.EventFilter{Kinds: []string{subjects.EventDeploySucceeded, subjects.EventDeployFailed}}
	sub, err := nc.SubscribeSync(subjects.EventSubject(subjects.Master, ">"))
	if err := cmp.Or(err, nc.Flush()); err != nil {
		log.Fatal(err)
	}
	log.Print("watching")
	for {
		msg, err := sub.NextMsgWithContext(context.Background())
		if err != nil {
			log.Fatal(err)
		}
		var e subjects.Event
		if json.Unmarshal(msg.Data, &e) == nil && ends.Matches(e) {
			fmt.Printf("%s by %s: %s\n", e.Service, e.Actor, e.Kind)
		}
	}
}
