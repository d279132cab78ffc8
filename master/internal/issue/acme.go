package issue

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/mholt/acmez/v3"
	"github.com/mholt/acmez/v3/acme"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/master/internal/fleet"
	"github.com/metacircular/mcp/master/internal/records"
	"github.com/metacircular/mcp/master/internal/state"
	"github.com/metacircular/mcp/subjects"
)

// ACME configures the ordering of public certificates. With no directory there is none.
type ACME struct {
	Directory, Email string
	// KeyID and MACKey are the external account binding, if the CA wants one.
	KeyID, MACKey string
	// CAFile has the root of the server's own certificate, if that is a private one.
	CAFile string
	// Retry is the first wait after a failure.
	Retry time.Duration
}

const sealAccount = "acme account"

func (is *Issuer) obtain(ctx context.Context, r request, challenge string) (chain string, err error) {
	solvers := map[string]acmez.Solver{challenge: solver{is}}
	if challenge == acme.ChallengeTypeDNS01 {
		solvers[challenge] = is.Records
		if err := is.Records.CheckCredential(); err != nil {
			return "", err
		}
	}
	account, err := is.account(ctx)
	if err != nil {
		return "", err
	}
	params, err := acmez.OrderParametersFromCSR(account, r.csr)
	if err != nil {
		return "", err
	}
	params.Replaces = r.replaces
	client := acmez.Client{Client: &is.client, ChallengeSolvers: solvers}
	chains, err := client.ObtainCertificate(ctx, params)
	if refusal, ok := errors.AsType[records.Refusal](err); ok {
		return "", refusal
	}
	if problem, _ := errors.AsType[acme.Problem](err); problem.Type == acme.ProblemTypeAccountDoesNotExist {
		return "", errors.Join(err, is.State.Accounts.Update(is.accountKey(), func(a *state.Account) error { a.URL = ""; return nil }))
	} else if err != nil || len(chains) == 0 {
		return "", cmp.Or(err, errors.New("the CA sent no certificate"))
	}
	return string(chains[0].ChainPEM), nil
}

func (is *Issuer) accountKey() string {
	return fmt.Sprintf("account.%.8x", sha256.Sum256([]byte(is.ACME.Directory)))
}

// account returns the cluster's one account. Its key is stored before it is registered, since a binding may work only once.
func (is *Issuer) account(ctx context.Context) (account acme.Account, err error) {
	is.registering.Lock()
	defer is.registering.Unlock()
	stored, ok := is.State.Accounts.Get(is.accountKey())
	if !ok {
		key, _, err := bus.NewCSR()
		if err == nil {
			stored.SealedKey, err = bus.Seal(is.Opener.Recipient, sealAccount, key)
		}
		if err == nil {
			err = is.State.Accounts.Put(is.accountKey(), stored)
		}
		if err != nil {
			return account, err
		}
	}
	key, err := is.Opener.Open(sealAccount, stored.SealedKey)
	if err == nil {
		account.PrivateKey, err = bus.ParseKey(key)
	}
	account.Location, account.Status = stored.URL, acme.StatusValid
	if err != nil || stored.URL != "" {
		return account, err
	}
	account.Status, account.TermsOfServiceAgreed = "", true
	if is.ACME.Email != "" {
		account.Contact = []string{"mailto:" + is.ACME.Email}
	}
	if is.ACME.KeyID != "" {
		if err := account.SetExternalAccountBinding(ctx, &is.client,
			acme.EAB{KeyID: is.ACME.KeyID, MACKey: is.ACME.MACKey}); err != nil {
			return account, err
		}
	}
	if account, err = is.client.NewAccount(ctx, account); err != nil {
		return account, err
	}
	stored.URL = account.Location
	return account, is.State.Accounts.Put(is.accountKey(), stored)
}

// A solver gives each challenge to every edge, since DNS may lead the CA to any.
type solver struct{ *Issuer }

func (s solver) Present(ctx context.Context, c acme.Challenge) error {
	s.tell(ctx, subjects.Challenge{Hostname: c.Identifier.Value, Token: c.Token, KeyAuthorization: c.KeyAuthorization})
	return nil
}

func (s solver) CleanUp(ctx context.Context, c acme.Challenge) error {
	s.tell(ctx, subjects.Challenge{Hostname: c.Identifier.Value, Token: c.Token})
	return nil
}

func (s solver) tell(ctx context.Context, c subjects.Challenge) {
	s.Fleet.AwaitReports(ctx)
	var telling sync.WaitGroup
	for _, edge := range s.State.Edges() {
		// If the CA comes to an edge that missed it, the CA says so.
		telling.Go(func() { _, _ = fleet.Call(ctx, s.Fleet, subjects.ACMEChallenge, edge, c) })
	}
	telling.Wait()
}
