package users

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/identity"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

// maxUsers bounds the logins that the bearer of a token can have at once.
const maxUsers = 4096

// Login makes a user of its own for each login, so that each can be removed.
func (u *Users) Login(ctx context.Context, req subjects.LoginRequest) (rep subjects.LoggedIn, err error) {
	bearer, err := identity.Verify(ctx, u.Issuers, req.Token)
	if err != nil {
		return rep, err
	}
	rep.User = userOf(bearer)
	if rep.JWT, err = u.Keys.UserJWT(rep.User, req.UserKey); err != nil {
		return subjects.LoggedIn{}, subjects.Errorf(subjects.CodeInvalid, "the user's key: %v", err)
	}
	if err := u.recordLogin(bearer, state.User{User: rep.User, NATSKey: req.UserKey}); err != nil {
		return subjects.LoggedIn{}, err
	}
	return rep, nil
}

// AddLogin makes a user who has no credentials for the bus, for a browser that has signed in.
func (u *Users) AddLogin(bearer identity.Bearer) (subjects.User, error) {
	_, unusedKey, err := bus.NewUserKey() // a user is removed by revoking one
	if err != nil {
		return subjects.User{}, err
	}
	user := userOf(bearer)
	return user, u.recordLogin(bearer, state.User{User: user, NATSKey: unusedKey})
}

func userOf(bearer identity.Bearer) subjects.User {
	now := time.Now().UTC()
	return subjects.User{
		Name:    nameOf(bearer.Name),
		Grant:   bearer.Grant,
		Added:   now,
		AddedBy: bearer.Issuer,
		Expires: now.Add(bearer.Lifetime).Truncate(time.Second),
	}
}

func (u *Users) recordLogin(bearer identity.Bearer, user state.User) error {
	u.changing.Lock()
	defer u.changing.Unlock()
	if err := u.makeRoom(); err != nil {
		return err
	}
	if err := u.State.Users.Put(user.Name, user); err != nil {
		return err
	}
	u.State.Emit(subjects.Event{
		Kind:    subjects.EventUserLoggedIn,
		Actor:   user.Name,
		Message: fmt.Sprintf("%.200s of %s logged in with the role %s", bearer.Name, bearer.Issuer, bearer.Role),
		Data: map[string]string{
			"user":    user.Name,
			"role":    bearer.Role,
			"issuer":  bearer.Issuer,
			"subject": fmt.Sprintf("%.200s", bearer.Name),
		},
	})
	return nil
}

var notInAName = regexp.MustCompile(`[^a-z0-9]+`)

func nameOf(claim string) string {
	words := strings.Trim(fmt.Sprintf("%.40s", notInAName.ReplaceAllString(strings.ToLower(claim), "-")), "-")
	return cmp.Or(words, "login") + "-" + strings.ToLower(state.NewID()[:8])
}

// makeRoom forgets the logins that are over.
func (u *Users) makeRoom() (err error) {
	for _, user := range u.State.Users.All() {
		if user.Expired() {
			err = errors.Join(err, u.State.Users.Delete(user.Name))
		}
	}
	if len(u.State.Users.All()) >= maxUsers {
		return subjects.Errorf(subjects.CodeRefused, "there are %d users and logins already; try again when some have expired",
			maxUsers)
	}
	return err
}
