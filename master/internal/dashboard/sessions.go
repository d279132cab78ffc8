package dashboard

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/kv"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

const (
	linkLifetime = 10 * time.Minute
	// maxSessions bounds one user's sessions, and apart from those the links. The oldest make room.
	maxSessions = 20
)

var errBadLink = subjects.Errorf(subjects.CodeDenied, "This link has been used, or has expired. For a new one, run: mcp ui --link")

// Sessions are those of browsers. The store has only hashes of their secrets.
type Sessions struct {
	Table *kv.Table[state.Session]
	Users *kv.Table[state.User]
	Emit  func(subjects.Event)
	// Lifetime is the longest that one lasts. It ends sooner with its user.
	Lifetime time.Duration

	changing sync.Mutex
}

func keyOf(secret string) string { return fmt.Sprintf("session.%x", sha256.Sum256([]byte(secret))) }

// Redeem trades a link's token for the key of a session, once.
func (s *Sessions) Redeem(token string) (key string, err error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	link, user, ok := s.find(token)
	if !ok || !link.Link {
		return "", errBadLink
	}
	if err := s.Table.Delete(link.Key); err != nil {
		return "", err
	}
	if key, err = s.add(user, false, time.Now().Add(s.Lifetime)); err != nil {
		return "", err
	}
	s.Emit(subjects.Event{
		Kind: subjects.EventDashboardLogin, Actor: user.Name, Message: user.Name + " signed in to the dashboard",
		Data: map[string]string{"user": user.Name, "role": user.Role},
	})
	return key, nil
}

// User returns whose session a key is.
func (s *Sessions) User(key string) (name string, ok bool) {
	session, user, ok := s.find(key)
	return user.Name, ok && !session.Link
}

// SignOut ends the session of a key.
func (s *Sessions) SignOut(key string) error {
	session, user, ok := s.find(key)
	if !ok {
		return nil
	}
	if err := s.Table.Delete(session.Key); err != nil {
		return err
	}
	s.emitLogout(user.Name, user.Name+" signed out of the dashboard")
	return nil
}

// SignOutAll ends all of the caller's sessions and links.
func (s *Sessions) SignOutAll(ctx context.Context, _ subjects.Empty) (subjects.Result, error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	user, ended := bus.Caller(ctx), 0
	for _, session := range s.Table.All() {
		if session.User != user {
			continue
		}
		if err := s.Table.Delete(session.Key); err != nil {
			return subjects.Result{}, err
		}
		ended++
	}
	detail := fmt.Sprintf("%s is signed out of the dashboard everywhere (sessions and links ended: %d)", user, ended)
	s.emitLogout(user, detail)
	return bus.Done(ctx, subjects.Step{Name: "sign-out", Status: subjects.StepOK, Detail: detail}), nil
}

func (s *Sessions) emitLogout(user, message string) {
	s.Emit(subjects.Event{Kind: subjects.EventDashboardLogout, Actor: user, Message: message, Data: map[string]string{"user": user}})
}

// newToken returns one that Redeem takes until it expires.
func (s *Sessions) newToken(name string, expires time.Time) (string, error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	user, ok := s.Users.Get(name)
	if !ok {
		return "", subjects.Errorf(subjects.CodeDenied, "there is no user %s", name)
	}
	return s.add(user, true, expires)
}

func (s *Sessions) find(secret string) (state.Session, state.User, bool) {
	session, stored := s.Table.Get(keyOf(secret))
	user, valid := s.userOf(session)
	return session, user, stored && valid
}

func (s *Sessions) userOf(session state.Session) (user state.User, valid bool) {
	user, exists := s.Users.Get(session.User)
	return user, exists && !user.Expired() && user.NATSKey == session.UserKey && time.Now().Before(session.Expires)
}

// add is called with changing locked. It first deletes the records that are over, or too many.
func (s *Sessions) add(user state.User, link bool, expires time.Time) (secret string, err error) {
	all := s.Table.All()
	slices.SortFunc(all, func(a, b state.Session) int { return b.Expires.Compare(a.Expires) })
	count := 1
	for _, old := range all {
		_, valid := s.userOf(old)
		if valid && old.User == user.Name && old.Link == link {
			count++
			valid = count <= maxSessions
		}
		if valid {
			continue
		}
		if err := s.Table.Delete(old.Key); err != nil {
			return "", err
		}
	}
	secret = rand.Text()
	session := state.Session{Key: keyOf(secret), User: user.Name, UserKey: user.NATSKey, Link: link, Expires: expires.UTC()}
	return secret, s.Table.Put(session.Key, session)
}
