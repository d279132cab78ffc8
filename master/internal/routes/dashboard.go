package routes

import (
	"context"

	"github.com/metacircular/mcp/master/internal/plan"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// dashboardRate is for each client address. A page that is shown asks about twice a second.
const dashboardRate = "1200/1m"

// SetDashboard has the edges serve the master's dashboard at one hostname, or with "" at none.
// An edge that does not take the route now gets it with its next sync.
func (r *Routes) SetDashboard(ctx context.Context, hostname string) error {
	isStored := false
	for _, stored := range r.State.EdgeRoutes.All() {
		if !stored.IsDashboard() || stored.Tombstone {
			continue
		}
		if stored.Hostname == hostname {
			isStored = true
			continue
		}
		if _, err := r.Unset(ctx, stored.Route); err != nil {
			return err
		}
		r.emit(ctx, subjects.EventRouteRemoved, stored.Route, "the dashboard is no longer served at "+stored.Hostname)
	}
	if hostname == "" || isStored {
		return nil
	}
	route, release, err := r.begin(ctx, subjects.Route{
		Hostname: hostname, Backend: &subjects.Backend{Hostname: subjects.Master, Port: spec.HTTPSPort, Master: true},
	})
	if err != nil {
		return err
	}
	defer release()
	route.RateLimit = dashboardRate
	route.Needs = subjects.NeedsOf(route)
	r.Fleet.Introduce(ctx, r.State.ServersOf(route)...)
	entry, err := r.record(route)
	if err != nil {
		return err
	}
	_ = r.Zone.Publish(ctx, plan.RouteOwner(route)) // MCNS reports its own failures
	r.emit(ctx, subjects.EventRouteAdded, route, "the dashboard is served at "+hostname)
	r.send(ctx, entry) // each edge reports how that went
	return nil
}
