// Package doctor checks a fleet from an operator's machine. It changes nothing.
package doctor

import (
	"context"
	"fmt"
	"time"

	"github.com/metacircular/mcp/cmd/internal/client"
	"github.com/metacircular/mcp/cmd/internal/config"
	"github.com/metacircular/mcp/subjects"
)

// A Finding is a line of `mcp doctor`. A check that finds nothing has one that is ok.
type Finding struct {
	Check string `json:"check"`
	// Status is ok, skipped, warning or FAILED.
	Status  string `json:"status"`
	Message string `json:"message"`
	Fix     string `json:"fix,omitempty"`
	// Service or Node is set if it is about one.
	Service string `json:"service,omitempty"`
	Node    string `json:"node,omitempty"`
}

// facts are what the checks look at.
type facts struct {
	store subjects.StoreHealth
	// ahead is by how much the master's clock leads this machine's.
	ahead        time.Duration
	masters      []subjects.Member
	nodes        []subjects.Node
	services     []subjects.Service
	notices      []subjects.Notice
	repositories []subjects.Repository
	alerts       []subjects.Alert
	certs        []subjects.Certificate
	lookups      []subjects.Lookup
	edges        []subjects.Edge
	visits       []visit
	dnsOff       error
	address      string
	roundTrip    time.Duration
}

// Examine runs every check.
func Examine(ctx context.Context, p *config.Profile) (all []Finding) {
	f, err := gather(ctx, p)
	if err != nil {
		fix := "see that mcp-master runs, and that its port is open to this machine; until then, mcp ps --direct reaches the nodes"
		if subjects.CodeOf(err) == subjects.CodeDenied {
			fix = "have an admin run mcp user add, or use mcp login"
		}
		return []Finding{{Check: "bus", Status: subjects.StepFailed, Message: err.Error(), Fix: fix}}
	}
	for _, check := range checks {
		var r report
		if summary := check.run(f, &r); len(r) == 0 {
			r = report{{Status: subjects.StepOK, Message: summary}}
		}
		for _, finding := range r {
			finding.Check = check.name
			all = append(all, finding)
		}
	}
	return all
}

func gather(ctx context.Context, p *config.Profile) (*facts, error) {
	c, err := client.Dial(ctx, p)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	f := &facts{address: c.ConnectedAddr()}
	if f.roundTrip, err = c.RTT(); err != nil {
		return nil, err
	}
	f.store, err = client.Call(ctx, c, subjects.StoreCheck, subjects.Empty{})
	if err != nil && f.store.Time.IsZero() {
		return nil, err
	} else if err != nil {
		f.store.Problems = append(f.store.Problems, err.Error())
	}
	f.ahead = time.Until(f.store.Time)
	f.dnsOff = list(ctx, c, subjects.DNSCheck, &f.lookups)
	if err := list(ctx, c, subjects.MasterList, &f.masters); err != nil {
		return nil, err
	}
	if err := list(ctx, c, subjects.NodeList, &f.nodes); err != nil {
		return nil, err
	}
	if err := list(ctx, c, subjects.List, &f.services); err != nil {
		return nil, err
	}
	if err := list(ctx, c, subjects.Notices, &f.notices); err != nil {
		return nil, err
	}
	err = list(ctx, c, subjects.RepositoryList, &f.repositories)
	if err != nil && subjects.CodeOf(err) != subjects.CodeUnsupported { // the first release has none
		return nil, err
	}
	if err := list(ctx, c, subjects.AlertList, &f.alerts); err != nil {
		return nil, err
	}
	if err := list(ctx, c, subjects.CertList, &f.certs); err != nil {
		return nil, err
	}
	if err := list(ctx, c, subjects.EdgeStatus, &f.edges); err != nil {
		return nil, err
	}
	_, ca, err := client.Identity(p)
	if err == nil {
		f.visits = visitAll(ctx, f.edges, f.lookups, ca)
	}
	return f, err
}

func list[T any](
	ctx context.Context, c *client.Client, call subjects.Call[subjects.PageRequest, subjects.Page[T]], into *[]T,
) (err error) {
	*into, err = client.List(ctx, c, call)
	return err
}

type report []Finding

func (r *report) add(status, fix, format string, args ...any) {
	*r = append(*r, Finding{Status: status, Message: fmt.Sprintf(format, args...), Fix: fix})
}

func (r *report) addForService(service, status, fix, format string, args ...any) {
	*r = append(*r, Finding{Status: status, Message: fmt.Sprintf(format, args...), Fix: fix, Service: service})
}

func (r *report) addForNode(node, status, fix, format string, args ...any) {
	*r = append(*r, Finding{Status: status, Message: fmt.Sprintf(format, args...), Fix: fix, Node: node})
}
