package doctor

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/metacircular/mcp/cmd/internal/program"
	"github.com/metacircular/mcp/subjects"
)

const (
	failed, warning = subjects.StepFailed, subjects.StepWarning
	// mostSkew is far more than a heartbeat's journey, and far less than what breaks certificates.
	mostSkew = 5 * time.Second
	routeFix = "see mcp edge status; an edge needs its port 443 open for tunnels, or the worker its port 9444"
)

// Each check adds what it finds to a report, and returns what to say if that is nothing.
var checks = []struct {
	name string
	run  func(*facts, *report) string
}{
	{"bus", checkBus}, {"store", checkStore}, {"nodes", checkNodes}, {"engines", checkEngines}, {"clocks", checkClocks},
	{"disks", checkDisks}, {"versions", checkVersions},
	{"services", checkServices}, {"backups", checkBackups}, {"alerts", checkAlerts}, {"dns", checkDNS}, {"certificates", checkCertificates},
	{"routes", checkRoutes}, {"urls", checkURLs},
}

func checkBus(f *facts, r *report) string {
	for _, m := range f.masters {
		if m.Status != "leader" && m.Status != "standby" {
			r.add(failed, "start it, or replace it as docs/reference/operations.md says", "master %d is %s", m.Number, m.Status)
		}
	}
	return fmt.Sprintf("%s answers in %v", f.address, f.roundTrip.Round(10*time.Microsecond))
}

func checkStore(f *facts, r *report) string {
	for _, problem := range f.store.Problems {
		r.add(failed, "see mcp master list, and the log of each master", "%s", problem)
	}
	return fmt.Sprintf("%d streams, replicas: %d", f.store.Streams, f.store.Replicas)
}

func checkNodes(f *facts, r *report) string {
	if len(f.nodes) == 0 {
		r.add(warning, "mcp node add NAME", "there are no nodes")
	}
	for _, n := range f.nodes {
		if n.Arch == "" {
			r.addForNode(n.Name, warning, "run mcp-agent join and mcp-agent server on it, or: mcp node remove "+n.Name, "%s has not joined", n.Name)
		} else if !reporting(n) {
			r.addForNode(n.Name, failed, "see that it is on and not overloaded, and that mcp-agent runs; "+
				"if it is gone for good: mcp node remove "+n.Name+" --force",
				"%s is %s: %s", n.Name, n.Status, n.Reason)
		}
	}
	return fmt.Sprintf("%d connected", len(f.nodes))
}

func reporting(n subjects.Node) bool {
	return n.Status == subjects.NodeHealthy || n.Status == subjects.NodeDegraded
}

func checkEngines(f *facts, r *report) string {
	for _, n := range f.nodes {
		if n.Status == subjects.NodeDegraded && !n.Usage.DiskStuck {
			r.addForNode(n.Name, failed, "restart podman or Docker on "+n.Name+" if that is the cause, and read its agent's log", "%s is degraded: %s",
				n.Name, n.Reason)
		}
		for _, text := range n.Warnings {
			r.addForNode(n.Name, warning, "", "%s: %s", n.Name, text)
		}
	}
	return "each one answers"
}

func checkClocks(f *facts, r *report) string {
	check := func(who string, ahead time.Duration) {
		if side := map[bool]string{true: "ahead of", false: "behind"}[ahead > 0]; ahead.Abs() > mostSkew {
			r.add(warning, "on both, run: timedatectl set-ntp true", "the clock of %s is %v %s the master's", who,
				ahead.Abs().Round(time.Second), side)
		}
	}
	check("this machine", -f.ahead)
	for _, n := range f.nodes {
		check(n.Name, time.Duration(n.ClockOffset*float64(time.Second)))
	}
	return fmt.Sprint("within ", mostSkew)
}

func checkDisks(f *facts, r *report) string {
	if f.store.Disk.DiskLow() {
		r.add(failed, "make room; mcp snapshot list and mcp image list show what mcp keeps there", "the master has %d MiB free",
			f.store.Disk.DiskFree>>20)
	}
	for _, n := range f.nodes {
		if reporting(n) && n.Usage.DiskStuck {
			r.addForNode(n.Name, failed, "look for errors with dmesg on "+n.Name+", and for a network mount that hangs", "the disk of %s does not answer", n.Name)
		}
		if reporting(n) && n.Usage.DiskLow() {
			r.addForNode(n.Name, failed, "make room, or move a service with mcp migrate", "%s has %d MiB free", n.Name, n.Usage.DiskFree>>20)
		}
	}
	return "none is nearly full"
}

func checkVersions(f *facts, r *report) string {
	if program.Version() != f.store.Version {
		r.add(warning, "install the master's version here", "this CLI is %s, and the master is %s", program.Version(), f.store.Version)
	}
	for _, n := range f.nodes {
		if n.Version != "" && n.Version != f.store.Version {
			r.add(warning, "mcp node upgrade "+n.Name+", or mcp agent upgrade "+n.Name, "%s has %s, and the master is %s", n.Name,
				n.Version, f.store.Version)
		}
	}
	return "all " + f.store.Version
}

func checkServices(f *facts, r *report) string {
	running := 0
	for _, s := range f.services {
		if s.Wanted != subjects.WantedRunning && s.Wanted != subjects.WantedPartlyStopped {
			continue
		}
		running++
		if isAiling(s) {
			r.addForService(s.Name, failed, fmt.Sprintf("see mcp status %s and mcp logs %[1]s", s.Name), "%s", describeAiling(s))
		}
		if s.Data && s.Snapshot == nil {
			r.addForService(s.Name, warning, "mcp snapshot "+s.Name, "the data of %s has no snapshot", s.Name)
		}
	}
	for _, n := range f.notices {
		fix := "bring " + n.Node + " back, or remove it"
		switch n.Kind {
		case subjects.NoticeRepository: // checkBackups has it
			continue
		case subjects.NoticeSnapshot, subjects.NoticeData, subjects.NoticeMaintenance, subjects.NoticeDashboard: // each says what to do
			fix = ""
		case subjects.NoticeHeld:
			fix = "keep it with mcp adopt " + n.Service + ", or deploy over it"
		case subjects.NoticeOutdated:
			fix = "mcp node upgrade " + n.Node
		}
		r.addForService(n.Service, warning, fix, "%s", n.Message)
	}
	return fmt.Sprintf("%d running", running)
}

// isAiling is false for a service that has only jobs, and so no state.
func isAiling(s subjects.Service) bool {
	isAsWanted := s.Wanted == subjects.WantedPartlyStopped && s.Observed == subjects.StateStopped
	return s.Observed != "" && s.Observed != subjects.StateRunning && !isAsWanted
}

func describeAiling(s subjects.Service) string {
	text := s.Name + " is " + s.Observed
	if s.Running > 0 {
		text = fmt.Sprintf("%s has %d of %d instances running", s.Name, s.Running, s.Instances)
	}
	if s.Reason != "" {
		text += "; " + s.Reason
	}
	return text
}

func checkAlerts(f *facts, r *report) string {
	for _, a := range f.alerts {
		r.add(warning, "it resolves by itself once its cause is gone", "%s: %s", a.Name, a.Message)
	}
	return "none is firing"
}

func checkDNS(f *facts, r *report) string {
	if f.dnsOff != nil {
		r.add(subjects.StepSkipped, "", "%v", f.dnsOff)
	}
	for _, l := range f.lookups {
		if l.Problem == "" {
			continue
		}
		fix := "see mcp dns check"
		if len(l.Create) > 0 {
			fix = "create " + strings.Join(l.Create, " and ")
		}
		r.add(failed, fix, "%s: %s", l.Hostname, l.Problem)
	}
	return fmt.Sprintf("public hostnames that lead to an edge: %d", len(f.lookups))
}

func checkCertificates(f *facts, r *report) string {
	const soon = 14 * 24 * time.Hour
	for _, c := range f.certs {
		fix := "see mcp cert list"
		switch {
		case c.Source == subjects.SourceSupplied:
			fix = "supply a new one with mcp cert add " + c.Name
		case c.Kind == "user":
			fix = "mcp user remove " + c.Name + ", and add the user again"
		case c.Kind == "public" || c.Source == subjects.SourceACME:
			fix = "remove the cause, and run: mcp cert retry " + c.Name
		}
		switch name := strings.TrimSuffix(c.Name+" on "+c.Node, " on "); {
		case c.Expires != nil && time.Now().After(*c.Expires):
			r.add(failed, fix, "that of %s has expired", name)
		case c.Problem != "" && !c.Pending:
			r.add(warning, fix, "%s: %s", name, c.Problem)
		case c.Expires != nil && c.Renews == nil && time.Until(*c.Expires) < soon:
			r.add(warning, fix, "that of %s expires on %s", name, c.Expires.Format(time.DateOnly))
		}
	}
	return fmt.Sprintf("%d valid", len(f.certs))
}

// stopped reports whether a service is meant not to answer.
func (f *facts) stopped(service string) bool {
	return slices.ContainsFunc(f.services, func(s subjects.Service) bool {
		return s.Name == service && s.Wanted != subjects.WantedRunning
	})
}

func checkRoutes(f *facts, r *report) string {
	for _, e := range f.edges {
		if e.Problem != "" && !f.stopped(e.Service) {
			r.add(failed, routeFix, "%s on %s: %s", e.Hostname, e.EdgeNode, e.Problem)
		}
	}
	return fmt.Sprintf("tried from the edges: %d", len(f.edges))
}

func checkURLs(f *facts, r *report) string {
	if len(f.visits) == 0 && len(f.edges) > 0 {
		r.add(subjects.StepSkipped, "", "no hostname both leads to an edge and is served there")
	}
	for _, v := range f.visits {
		_, untrusted := errors.AsType[*tls.CertificateVerificationError](v.err)
		switch {
		case f.stopped(v.service):
		case untrusted:
			r.add(failed, "see mcp cert list; the root of a private CA must be among this machine's", "%s at %s: %v", v.url,
				v.address, v.err)
		case v.err != nil:
			r.add(failed, "open that port in the edge's firewall, or forward it on its router", "%s at %s: %v", v.url, v.address, v.err)
		case v.status >= http.StatusInternalServerError:
			r.add(failed, "see mcp status "+v.service, "%s at %s answers %d", v.url, v.address, v.status)
		}
	}
	return fmt.Sprintf("reached from this machine: %d", len(f.visits))
}
