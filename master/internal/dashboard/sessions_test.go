package dashboard

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/metacircular/mcp/kv"
	"github.com/metacircular/mcp/master/internal/identity"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

func newSessions(t *testing.T) *Sessions {
	s := &Sessions{Table: kv.NewTable[state.Session](), Users: kv.NewTable[state.User](), Emit: func(subjects.Event) {}, Lifetime: time.Hour}
	if err := s.Users.Put("jane", state.User{User: subjects.User{Name: "jane"}, NATSKey: "first"}); err != nil {
		t.Fatal(err)
	}
	return s
}

func signIn(t *testing.T, s *Sessions) (token, key string) {
	token, err := s.newToken("jane", time.Now().Add(time.Minute))
	if err != nil {
		t.Fatal(err)
	}
	if key, err = s.Redeem(token); err != nil {
		t.Fatal(err)
	}
	return token, key
}

func TestWhatEndsASession(t *testing.T) {
	jane := subjects.User{Name: "jane"}
	for name, end := range map[string]func(s *Sessions, key string) error{
		"signing out":    (*Sessions).SignOut,
		"a removed user": func(s *Sessions, _ string) error { return s.Users.Delete("jane") },
		"a later namesake": func(s *Sessions, _ string) error {
			return s.Users.Put("jane", state.User{User: jane, NATSKey: "second"})
		},
		"the end of a login": func(s *Sessions, _ string) error {
			return s.Users.Put("jane", state.User{User: subjects.User{Name: "jane", Expires: time.Now().Add(-time.Second)}, NATSKey: "first"})
		},
		"its lifetime": func(s *Sessions, key string) error {
			return s.Table.Update(keyOf(key), func(session *state.Session) error { session.Expires = time.Now(); return nil })
		},
		"too many others": func(s *Sessions, _ string) error {
			for range maxSessions {
				signIn(t, s)
			}
			return nil
		},
	} {
		s := newSessions(t)
		_, key := signIn(t, s)
		if user, ok := s.User(key); user != "jane" || !ok {
			t.Fatalf("%s: at first it is %q's, %v", name, user, ok)
		}
		if err := end(s, key); err != nil {
			t.Fatal(err)
		}
		if _, ok := s.User(key); ok {
			t.Errorf("%s did not end it", name)
		}
	}
}

func TestALinkIsNoKeyAndWorksOnce(t *testing.T) {
	s := newSessions(t)
	used, key := signIn(t, s)
	fresh, _ := s.newToken("jane", time.Now().Add(time.Minute))
	expired, _ := s.newToken("jane", time.Now())
	if _, ok := s.User(fresh); ok {
		t.Error("a link was taken as a key")
	}
	for name, token := range map[string]string{"a used link": used, "an expired one": expired, "a key": key, "nothing": ""} {
		if _, err := s.Redeem(token); err == nil {
			t.Errorf("%s was redeemed", name)
		}
	}
}

func TestRolesOfAProvidersUsers(t *testing.T) {
	s := &SignIn{Rules: []identity.Rule{
		{Claims: map[string]string{"email": "jane@example.com"}, Grant: subjects.Grant{Role: subjects.RoleAdmin}},
		{Claims: map[string]string{"groups": "family"}, Grant: subjects.Grant{Role: subjects.RoleViewer}},
	}}
	for text, want := range map[string]string{
		`{"email": "jane@example.com", "groups": ["family"]}`:    subjects.RoleAdmin,
		`{"email": "jane@example.com", "email_verified": false}`: "",
		`{"groups": ["work", "family"]}`:                         subjects.RoleViewer,
		`{"preferred_username": "jane@example.com"}`:             "",
	} {
		var claims subjects.Claims
		if err := json.Unmarshal([]byte(text), &claims); err != nil {
			t.Fatal(err)
		}
		if bearer, _ := s.bearerOf(claims); bearer.Role != want {
			t.Errorf("%s: got the role %q", text, bearer.Role)
		}
	}
}
