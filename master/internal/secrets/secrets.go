// Package secrets keeps what operators supply sealed, and gives each secret only to the nodes that need it.
package secrets

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/fleet"
	"github.com/metacircular/mcp/master/internal/operation"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// Secrets are those of one cluster.
type Secrets struct {
	State  *state.State
	Fleet  *fleet.Fleet
	Opener *bus.Opener
	Turns  *operation.Turns
	// SessionSeed is what the keys of sign-in cookies are derived from.
	SessionSeed []byte
	// ForMaster has the table of the master's file that needs a secret, by the secret's name.
	ForMaster map[string]string
	// Roll replaces those of a service's instances whose secrets have changed.
	Roll func(ctx context.Context, service string) error
	// Finish does whatever a service has half done.
	Finish func(ctx context.Context, service string) error

	loans loans
}

func (s *Secrets) open(req subjects.SealedSecret) ([]byte, error) {
	if err := checkName(req.Name); err != nil {
		return nil, err
	}
	value, err := s.Opener.Open(subjects.SealSecret(req.Name), req.Sealed)
	if len(value) > subjects.MaxSecret {
		return nil, fmt.Errorf("a secret holds %d KiB at most", subjects.MaxSecret>>10)
	}
	return value, err
}

var registryHost = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]|\.[a-z0-9]){0,250}(:\d{1,5})?$`)

func checkName(name string) error {
	host, isLogin := strings.CutPrefix(name, subjects.RegistryPrefix)
	if !isLogin {
		return spec.CheckName(name)
	}
	if !registryHost.MatchString(host) {
		return fmt.Errorf("%.300q is not a registry's HOST or HOST:PORT", host)
	}
	return nil
}

// List lists the secrets.
func (s *Secrets) List(_ context.Context, req subjects.PageRequest) (subjects.Page[subjects.Secret], error) {
	var rows []subjects.Secret
	for _, secret := range s.State.Secrets.All() {
		if strings.HasPrefix(secret.Name, spec.RepositoryPrefix) {
			continue
		}
		rows = append(rows, subjects.Secret{Name: secret.Name, Updated: secret.Updated, By: secret.By, UsedBy: s.UsersOf(secret.Name)})
	}
	return bus.PageOf(rows, func(s subjects.Secret) string { return s.Name }, req), nil
}

// Remove deletes a secret that no service uses.
func (s *Secrets) Remove(ctx context.Context, req subjects.SecretRequest) (subjects.Result, error) {
	_, exists := s.State.Secrets.Get(state.SecretKey(req.Name))
	if !exists || strings.HasPrefix(req.Name, spec.RepositoryPrefix) {
		return subjects.Result{}, subjects.Errorf(subjects.CodeNotFound, "there is no secret %.300q; see mcp secret list", req.Name)
	}
	if err := s.Delete(req.Name); err != nil {
		return subjects.Result{}, err
	}
	s.Fleet.UpdateRoster()
	s.emit(ctx, subjects.EventSecretRemoved, req.Name, "removed")
	return bus.Done(ctx, subjects.Step{Name: "remove", Status: subjects.StepOK}), nil
}

// Delete deletes a secret of any kind, unless a service uses it.
func (s *Secrets) Delete(name string) error {
	s.Turns.Admitting.Lock()
	defer s.Turns.Admitting.Unlock()
	if table, needed := s.ForMaster[name]; needed {
		return subjects.Errorf(subjects.CodeRefused, "%s is used by the master's [%s]", name, table)
	}
	if users := s.UsersOf(name); len(users) > 0 {
		return subjects.Errorf(subjects.CodeRefused, "%s is used by %s", name, strings.Join(users, ", "))
	}
	return s.State.Secrets.Delete(state.SecretKey(name))
}

// Get seals a secret to a node that has a service or a route which needs it, or to which it is lent.
func (s *Secrets) Get(ctx context.Context, req subjects.SecretRequest) (rep subjects.SealedSecret, err error) {
	secret, exists := s.State.Secrets.Get(state.SecretKey(s.State.StoredAs(req.Name)))
	node := bus.Caller(ctx)
	if req.Version == subjects.LentVersion {
		secret.Sealed, exists = s.loans.find(node, req.Name)
	} else if exists {
		exists = s.State.RouteNeeds(node, req.Name) ||
			s.State.Needs(node, func(w subjects.Workload) bool { return needs(w.Definition, req.Name) })
	}
	if !exists {
		return rep, subjects.Errorf(subjects.CodeDenied, "there is no secret %.300q for node %s", req.Name, node)
	}
	if _, _, isProvider := state.ProviderOf(req.Name); isProvider {
		return s.sealProvider(req, secret)
	}
	if old := secret.Previous; old != nil && old.Version == req.Version {
		secret = *old
	}
	rep.Name = req.Name
	rep.Sealed, err = s.Opener.Reseal(req.Recipient, subjects.SealSecret(req.Name), secret.Sealed)
	return rep, err
}

// needs reports whether a definition names a secret, or has an image in the registry whose login that is.
func needs(def *spec.Service, secret string) bool {
	host, isLogin := strings.CutPrefix(secret, subjects.RegistryPrefix)
	if !isLogin {
		return slices.Contains(def.SecretNames(), secret)
	}
	return slices.ContainsFunc(def.Components, func(c spec.Component) bool {
		_, registry := spec.FullImage(c.Image)
		return slices.Contains(spec.RegistryHosts(registry), host)
	})
}

// UsersOf returns the services that use a secret, be it through a provider.
func (s *Secrets) UsersOf(secret string) []string {
	uses := func(t *state.Target) bool {
		return slices.ContainsFunc(t.Definition.SecretNames(), func(name string) bool { return s.State.StoredAs(name) == secret })
	}
	names := []string{}
	for _, service := range s.State.Services.All() {
		if slices.ContainsFunc(service.Targets(), uses) {
			names = append(names, service.Name)
		}
	}
	return names
}

func (s *Secrets) emit(ctx context.Context, kind, name, verb string) {
	message := "the secret " + name + " was " + verb
	s.State.Emit(subjects.Event{Kind: kind, Actor: bus.Caller(ctx), Message: message, Data: map[string]string{"secret": name}})
}
