package plan

import (
	"errors"
	"slices"
	"strings"

	"github.com/metacircular/mcp/master/internal/place"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// An application asks the fleet for all that a workload takes of it.
type application struct {
	subjects.Workload
	// granted says that the service has these names and secrets already.
	// A change of policy must not keep it from being moved or stopped.
	granted bool
	// unfit are the architectures that its images are not for.
	unfit []string
	// place chooses among the nodes, by what each is and has room for. It is nil for what stays where it runs.
	place func([]place.Node) ([]string, error)
}

// admit is the one gate to the fleet's names, ports, room and features.
// Every request that gives a service any of them passes it.
func (v View) admit(a application) (nodes []string, err error) {
	if !a.granted {
		if err := v.checkNames(a.Definition); err != nil {
			return nil, err
		}
		if err := v.checkOwners(claimsOf(a.Workload), v.Name); err != nil {
			return nil, err
		}
	}
	if a.place == nil {
		return nil, nil
	}
	if nodes, err = a.place(v.candidates(a.unfit)); err != nil {
		return nil, err
	}
	return nodes, subjects.CheckFeatures(a.Workload, v.state.Registrations(nodes), v.state.Registrations(v.state.Edges()))
}

// anywhere places a definition as a deploy does: where it is or has its data, else on the best node.
func (v View) anywhere(def *spec.Service) func([]place.Node) ([]string, error) {
	return func(candidates []place.Node) ([]string, error) {
		nodes, err := place.Place(v.placeRequest(def), candidates)
		if err == nil && len(v.state.Edges()) == 0 && slices.ContainsFunc(def.Routes(), func(r spec.Route) bool { return r.Public }) {
			err = errors.New("it has a public route and the fleet has no edge; add one with: mcp node add NAME --role edge (or --edge)")
		}
		if errors.Is(err, place.ErrUnconfirmed) {
			return nil, subjects.Errorf(subjects.CodeUnconfirmed, "%s is not placed unasked: %v", v.Name, err)
		}
		if err != nil {
			return nil, refusef("cannot place %s: %v", v.Name, err)
		}
		return nodes, nil
	}
}

func (v View) placeRequest(def *spec.Service) place.Request {
	req := place.Request{Service: def, DataNode: v.Record.DataNode, Confirmed: v.confirmed, Exposed: map[string][]string{}}
	if last := v.Record.Current; last != nil && def.AvoidEdges {
		for _, node := range last.Nodes {
			req.Exposed[node] = last.Definition.Exposures()
		}
	}
	if running := v.Record.Running(); running != nil {
		req.Current = running.Nodes
	}
	// What a node holds is newer than the record, so it decides where the service is.
	holders := slices.DeleteFunc(sortedKeys(v.Held), func(node string) bool { return v.Held[node].Tombstone })
	if len(holders) > 0 {
		req.Current = holders
	}
	for _, node := range holders {
		if v.holdsData(node) {
			req.DataNode = node
		}
	}
	return req
}

// holdsData reports whether a node that holds the service decides where its data is. One that has identities has had its say already.
func (v View) holdsData(node string) bool {
	c, marks := v.Copies[node], v.hasFeature(node, subjects.FeatureDataIdentity)
	return v.Held[node].Data && (!marks || c.Unnamed && c.Newer == nil)
}

func (v View) candidates(unfit []string) []place.Node {
	all, edges := v.state.Nodes.All(), v.state.Edges()
	nodes, others := make([]place.Node, 0, len(all)), v.othersOn
	for _, n := range all {
		p := v.reports.Presence(n.Name)
		node := place.Node{Name: n.Name, Role: n.Role, Status: p.Status, Cordoned: n.Cordoned,
			Memory: p.Heartbeat.MemoryTotal, CPUs: p.Heartbeat.CPUs, Services: v.state.ServicesOn.Count(n.Name, v.Name), Others: others,
			NoRestic: p.Heartbeat.NoRestic, Edge: slices.Contains(edges, n.Name)}
		if reg := n.Registration; reg != nil {
			node.Containers, node.Exec = reg.Engine != "", reg.Exec
			if slices.Contains(unfit, reg.Arch) {
				node.WrongArch = reg.Arch
			}
		}
		nodes = append(nodes, node)
	}
	return nodes
}

// othersOn returns the newest definition that each other service has for a node.
func (v View) othersOn(node string) []*spec.Service {
	services := v.state.ServicesOn.Get(node)
	others := make([]*spec.Service, 0, len(services))
	for _, s := range services {
		t := s.Next
		if t == nil || !slices.Contains(t.Nodes, node) {
			t = s.Current
		}
		if s.Name != v.Name {
			others = append(others, t.Definition)
		}
	}
	return others
}

// permit refuses a definition that asks for more than the actor was granted. last is what the service last ran, or nil.
func (v View) permit(def *spec.Service, last *state.Target, brought ...subjects.SealedSecret) error {
	user, _ := v.state.Users.Get(v.actor)
	for _, secret := range brought {
		user.Secrets = append(slices.Clone(user.Secrets), secret.Name)
	}
	own := def.Name + "." + v.Zone
	for _, r := range def.Routes() {
		if user.Role != subjects.RoleAdmin && spec.InDomain(r.Hostname, v.Zone) && !spec.InDomain(r.Hostname, own) {
			return subjects.Errorf(subjects.CodeDenied, "a deployer's internal hostnames must be %s or under it, and %s is not", own,
				r.Hostname)
		}
	}
	if err := v.permitHostnames(user.Grant, def); err != nil {
		return err
	}
	if last == nil {
		return user.Permits(def, nil)
	}
	return user.Permits(def, last.Definition)
}

// secretVersions returns the current version of each secret that a definition uses. Those that are brought need not be there yet.
func (f *Fleet) secretVersions(def *spec.Service, brought ...subjects.SealedSecret) (versions map[string]string, err error) {
	for _, name := range def.SecretNames() {
		version, missing := f.secretVersion(name)
		if missing != nil {
			if !slices.ContainsFunc(brought, func(s subjects.SealedSecret) bool { return s.Name == name }) {
				err = errors.Join(err, missing)
			}
			continue
		}
		if versions == nil {
			versions = map[string]string{}
		}
		versions[name] = version
	}
	return versions, err
}

func (f *Fleet) secretVersion(name string) (string, error) {
	providerName, _, isProvider := state.ProviderOf(name)
	provider, isConfigured := f.state.Providers[providerName]
	repository, isRepository := strings.CutPrefix(name, spec.RepositoryPrefix)
	secret, exists := f.state.Secrets.Get(f.state.StoredAs(name))
	switch {
	case isProvider && !isConfigured:
		return "", refusef("there is no provider %s; add it to the master's file as [[auth.providers]], and restart the master", providerName)
	case isRepository && !exists:
		return "", refusef("there is no repository %s; first run: mcp repository add %[1]s URL --password-file FILE", repository)
	case !exists:
		return "", refusef("there is no secret %s; first run: mcp secret set %[1]s", f.state.StoredAs(name))
	case isProvider:
		return provider.Version(secret), nil
	}
	return secret.Version, nil
}

func refusef(format string, args ...any) error {
	return subjects.Errorf(subjects.CodeRefused, format, args...)
}

func notFoundf(format string, args ...any) error {
	return subjects.Errorf(subjects.CodeNotFound, format, args...)
}
