package plan

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// RouteOwner stands for a manual route where a service would have its name.
func RouteOwner(r subjects.Route) string { return "route " + r.Key() }

// AdmitRoute refuses a manual route that the fleet cannot serve, or whose name or port is taken.
func (f *Fleet) AdmitRoute(r subjects.Route) error {
	if err := f.checkServers(r); err != nil {
		return refusef("%v", err)
	}
	return f.checkOwners(claimsOfRoute(r), RouteOwner(r))
}

func (f *Fleet) checkServers(r subjects.Route) error {
	node := f.node(r.On)
	stored, exists := f.state.EdgeRoutes.Get(r.Key())
	switch {
	case (r.On != "" || r.Internal) && node.Registration == nil:
		return fmt.Errorf("there is no node %.70q that has joined; see mcp node list", r.On)
	case exists && !stored.Tombstone && stored.IsDashboard() && !r.IsDashboard():
		return errDashboard(r)
	case exists && !stored.Tombstone && stored.Backend != nil && !stored.IsDashboard() && r.IsDashboard():
		return subjects.Taken(r.Key(), "")
	case exists && stored.Backend != nil && !stored.Tombstone && stored.On != r.On:
		return fmt.Errorf("%s is still served by %s; remove it there first", r.Key(), cmp.Or(stored.On, "every edge"))
	case spec.InDomain(r.Hostname, "node."+f.Zone):
		return fmt.Errorf("%s is in node.%s, which is for the nodes' own names", r.Hostname, f.Zone)
	case r.Internal:
		return nil
	case r.On != "" && !node.Edge:
		return fmt.Errorf("%s is not an edge; for a route that only internal clients use, see mcp route add", r.On)
	case len(f.state.Edges()) == 0:
		return errors.New("the fleet has no edge; add one with: mcp node add NAME --role edge (or --edge)")
	}
	return f.checkPublicName(r.Hostname)
}

// FindManualRoute returns the route that a request to remove one means. It may be one that only an edge holds.
func (f *Fleet) FindManualRoute(r subjects.Route) (subjects.Route, error) {
	stored, found := f.state.EdgeRoutes.Get(r.Key())
	route := stored.Route
	if !found || stored.Tombstone {
		route, found = f.HeldRoutes()[r.Key()]
	}
	if owner := cmp.Or(route.Service, f.owners(claimsOfRoute(r), RouteOwner(r))[r.Hostname]); owner != "" {
		return route, refusef("%s belongs to the service %s; take the route out of its definition, or undeploy it", r.Hostname, owner)
	}
	if !stored.Tombstone && stored.IsDashboard() {
		return route, refusef("%v", errDashboard(r))
	}
	if !found || r.On != "" && r.On != route.On {
		return route, notFoundf("there is no manual route %s on port %d of %s; see mcp route list", r.Hostname, r.Port,
			cmp.Or(r.On, "any node"))
	}
	return route, nil
}

func errDashboard(r subjects.Route) error {
	return fmt.Errorf("%s is the dashboard's; change [dashboard] in the master's file, and restart it", r.Hostname)
}
