package secrets

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/operation"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

// Set stores a secret, and rolls the services that use it, one at a time. If one fails, the old value comes back for all.
func (s *Secrets) Set(ctx context.Context, req subjects.SealedSecret) (result subjects.Result, err error) {
	value, err := s.open(req)
	if err != nil {
		return result, subjects.Errorf(subjects.CodeInvalid, "%v", err)
	}
	return s.Replace(ctx, req, value)
}

// Replace is Set for a secret of any kind, whose value the caller has checked.
func (s *Secrets) Replace(ctx context.Context, req subjects.SealedSecret, value []byte) (result subjects.Result, err error) {
	err = s.inTurn(ctx, req.Name, func() error {
		if err := s.store(ctx, req, value, ""); err != nil {
			return err
		}
		if strings.HasPrefix(req.Name, subjects.RegistryPrefix) {
			s.Fleet.Announce(ctx)
		}
		operation.Report(ctx, &result, subjects.Step{Name: "secret", Status: subjects.StepOK})
		return s.rollOut(ctx, req.Name, &result)
	})
	return result, err
}

// Resume finishes or undoes the changes that the last master left.
func (s *Secrets) Resume(ctx context.Context, log *slog.Logger) {
	for _, secret := range s.State.Secrets.All() {
		if secret.Previous == nil && secret.Deploying == "" {
			continue
		}
		err := s.inTurn(ctx, secret.Name, func() error {
			if secret.Deploying != "" {
				return s.resumeDeploy(ctx, secret.Name, secret.Deploying)
			}
			return s.rollOut(ctx, secret.Name, new(subjects.Result))
		})
		if err != nil && ctx.Err() == nil {
			log.Warn("an interrupted change did not succeed", "secret", secret.Name, "err", err)
		}
	}
}

func (s *Secrets) inTurn(ctx context.Context, name string, do func() error) error {
	release, err := s.Turns.Take(ctx, "secret "+name)
	if err != nil {
		return err
	}
	defer release()
	s.Fleet.AwaitReports(ctx)
	return do()
}

// store keeps the version of a secret whose value is the same, so that nothing is replaced for it.
func (s *Secrets) store(ctx context.Context, req subjects.SealedSecret, value []byte, deploying string) error {
	old, exists := s.State.Secrets.Get(state.SecretKey(req.Name))
	was, _ := s.Opener.Open(subjects.SealSecret(req.Name), old.Sealed) // one that cannot be opened is replaced
	if exists && bytes.Equal(was, value) {
		return nil
	}
	secret := state.Secret{SealedSecret: req, Version: state.NewID(), Updated: time.Now().UTC(), By: bus.Caller(ctx), Deploying: deploying}
	if secret.Previous = old.Previous; exists && old.Previous == nil {
		secret.Previous = &old
	}
	if err := s.State.Secrets.Put(state.SecretKey(req.Name), secret); err != nil {
		return err
	}
	s.emit(ctx, subjects.EventSecretSet, req.Name, "set")
	return nil
}

// rollOut gives the stored value to the services that use it, and then forgets the one before.
func (s *Secrets) rollOut(ctx context.Context, name string, result *subjects.Result) error {
	for _, service := range s.UsersOf(name) {
		err := s.Roll(bus.Quietly(ctx), service)
		if ctx.Err() != nil { // the next master goes on
			return operation.ErrStopping
		}
		if err != nil {
			operation.Report(ctx, result, subjects.Step{Name: service, Status: subjects.StepFailed})
			return s.undo(ctx, name, result, fmt.Errorf("%s still has the old value: %w", service, err))
		}
		operation.Report(ctx, result, subjects.Step{Name: service, Status: subjects.StepOK})
	}
	secret, _ := s.State.Secrets.Get(state.SecretKey(name))
	if secret.Previous == nil {
		return nil
	}
	secret.Previous = nil
	return s.State.Secrets.Put(state.SecretKey(name), secret)
}

// undo puts the old value back. From that write on, a service that has the new one is owed the old, whatever becomes of this master.
func (s *Secrets) undo(ctx context.Context, name string, result *subjects.Result, cause error) error {
	secret, _ := s.State.Secrets.Get(state.SecretKey(name))
	if secret.Previous == nil {
		return cause
	}
	if err := s.State.Secrets.Put(state.SecretKey(name), *secret.Previous); err != nil {
		return errors.Join(cause, err)
	}
	s.emit(ctx, subjects.EventSecretUndone, name, "set back to its old value")
	step := subjects.Step{Name: "undo", Status: subjects.StepOK, Detail: name + " has its old value again"}
	errs := []error{cause}
	for _, service := range s.UsersOf(name) {
		if err := s.Roll(bus.Quietly(ctx), service); err != nil {
			step.Status = subjects.StepWarning
			errs = append(errs, fmt.Errorf("%s did not take the old value back: %w", service, err))
		}
	}
	operation.Report(ctx, result, step)
	return errors.Join(errs...)
}
