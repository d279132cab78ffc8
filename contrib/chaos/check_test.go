package chaos

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

// check returns the first thing that does not hold.
func (w *world) check(services []*service) error {
	var status struct {
		Nodes     []subjects.Node
		Instances []subjects.Instance
		Notices   []subjects.Notice
	}
	var listed []subjects.Service
	if err := errors.Join(w.ask(&status, "status"), w.ask(&listed, "list")); err != nil {
		return err
	}
	errs := []error{lab.Same("what needs attention", status.Notices, "[]")}
	for _, n := range status.Nodes {
		errs = append(errs, lab.Same("the status of "+n.Name, n.Status+n.Reason, subjects.NodeHealthy))
	}
	wanted, certificates := map[string][]string{}, []string{}
	for _, s := range services {
		i := slices.IndexFunc(listed, func(l subjects.Service) bool { return l.Name == s.name && l.Wanted != subjects.WantedUndeployed })
		if i < 0 {
			errs = append(errs, s.allows(undeployed))
			continue
		}
		errs = append(errs, w.checkDeployed(s, listed[i]))
		certificates = append(certificates, s.name+".example.com.pem")
		for _, node := range listed[i].Nodes {
			wanted[node] = append(wanted[node], s.name)
		}
	}
	// Nothing is missing, and nothing is left over.
	errs = append(errs, lab.Same("the edge's certificates", w.edge.Files("certs"), slices.Sorted(slices.Values(certificates))))
	for _, n := range w.workers {
		var has []string
		for _, name := range n.engine.Containers("*") {
			if strings.HasPrefix(name, "mcp-calls-") && len(wanted[n.Name]) > 0 { // they may call a service behind NAT through it
				continue
			}
			has = append(has, strings.Split(name, "-")[0])
		}
		slices.Sort(wanted[n.Name])
		errs = append(errs, lab.Same("the containers on "+n.Name, has, wanted[n.Name]),
			lab.Same("the networks on "+n.Name, strings.Count(n.engine.Must("network", "ls"), "mcp_"), len(has)),
			lab.Same("the certificates on "+n.Name, len(n.Files("certs")), 2*len(has))) // an internal name, and one for the LAN
	}
	return errors.Join(errs...)
}

func (w *world) checkDeployed(s *service, row subjects.Service) error {
	var stored subjects.Workload
	if err := w.ask(&stored, "show", s.name); err != nil {
		return err
	}
	version := strings.TrimPrefix(stored.Definition.Components[0].Env[0], "VERSION=")
	errs := []error{s.allows(version), lab.Same("the running instances of "+s.name, []int{row.Running, row.Instances}, slices.Repeat([]int{stored.Definition.ReplicaCount()}, 2))}
	b := w.Browser(w.edge)
	b.Timeout = 5 * time.Second
	for range 4 {
		body, err := b.Fetch(s.url())
		errs = append(errs, cmp.Or(err, lab.Same("what "+s.name+" serves", body, version)))
	}
	return errors.Join(append(errs, w.checkFiles(s))...)
}

func (s *service) allows(version string) error {
	if !slices.Contains(s.allowed, version) {
		return fmt.Errorf("an acknowledged change was lost: the store has %s as %s, and should have one of %v", s.name, version, s.allowed)
	}
	return nil
}

func (w *world) ask(v any, args ...string) error {
	result := w.Run(append(args, "--json")...)
	if err := result.Err(); err != nil {
		return err
	}
	return json.Unmarshal([]byte(result.Stdout), v)
}
