package proxy

import (
	"cmp"
	"errors"
	"net/http"
	"slices"

	"github.com/metacircular/mcp/agent/internal/paths"
	"github.com/metacircular/mcp/subjects/spec"
)

// A site is what one hostname on one port leads to. It never changes.
type site struct {
	// first says what kind of site it is, and who may use it.
	first *Route
	// places are longest first.
	places []place
	// dependsOnPath says that not all of its paths have the same rules.
	dependsOnPath bool
}

// A place is a path of a site. One with no route is waiting for a guarded route, which another has left it to.
type place struct {
	path  string
	route *Route
}

// newSite takes the routes that have a site's key, oldest first.
func newSite(routes []*Route) *site {
	s := &site{first: best(routes)}
	for _, r := range routes {
		if r.Mode == s.first.Mode && r.Public == s.first.Public && !r.IsRelay {
			s.add(place{r.Path, r})
		}
	}
	for _, p := range slices.Clone(s.places) {
		for _, path := range p.route.Leaves {
			s.add(place{path: path})
		}
	}
	slices.SortStableFunc(s.places, func(a, b place) int { return len(b.path) - len(a.path) })
	return s
}

func (s *site) add(p place) {
	if slices.ContainsFunc(s.places, func(other place) bool { return other.path == p.path }) {
		return
	}
	s.places = append(s.places, p)
	if p.path != "" {
		s.dependsOnPath = true
	} else if auth := p.route.Auth; auth != nil && (len(auth.Except) > 0 || auth.Forward != "") { // that server has rules of its own
		s.dependsOnPath = true
	}
}

var (
	errUnclearPath = &failure{http.StatusBadRequest, true, errors.New("its path could be read as one that has other rules")}
	errNoSuchPath  = &failure{http.StatusNotFound, true, errors.New("no route has that path")}
	errLeftPath    = &failure{http.StatusServiceUnavailable, true, errors.New("the route of that path has not been set up here")}
)

// match returns the route of a path as it was sent. With errUnclearPath it also returns the route that was kept from it.
func (s *site) match(raw string) (*Route, *failure) {
	if !s.dependsOnPath {
		return s.first, nil
	}
	i := slices.IndexFunc(s.places, func(p place) bool { return p.path == "" || spec.UnderPath(raw, p.path) })
	if i < 0 {
		return nil, errNoSuchPath
	}
	route := s.places[i].route
	if route == nil {
		return nil, errLeftPath
	}
	// Unless it climbs, every reading starts with the bytes that were matched. So only a longer path is in question.
	reading := paths.Read(cmp.Or(raw, "/"))
	if reading.Climbs {
		return route, errUnclearPath
	}
	for _, longer := range s.places[:i] {
		if longer.restricts() && reading.MayBeUnder(longer.path) {
			return route, errUnclearPath
		}
	}
	return route, nil
}

// restricts reports whether a client could gain by reaching the place through another.
func (p place) restricts() bool {
	r := p.route
	return r == nil || r.IsGuarded() || r.RateLimit != "" || r.MaxBody != 0
}
