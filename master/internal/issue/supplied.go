package issue

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

const maxChain = 64 << 10

func suppliedKey(hostname string) string { return "supplied." + strings.Replace(hostname, "*", "_", 1) }

// SealKey returns the key to seal a secret to.
func (is *Issuer) SealKey(context.Context, subjects.Empty) (subjects.Recipient, error) {
	return is.Opener.Recipient, nil
}

// Add stores a certificate of the operator's own, and has the nodes fetch it.
func (is *Issuer) Add(ctx context.Context, s subjects.Supplied) (subjects.Result, error) {
	s.Hostname = spec.NormalHostname(s.Hostname)
	step, err := is.check(&s)
	if err != nil {
		return subjects.Result{}, subjects.Errorf(subjects.CodeInvalid, "%v", err)
	}
	if err := is.State.Supplied.Put(suppliedKey(s.Hostname), s); err != nil {
		return subjects.Result{}, err
	}
	is.State.Emit(subjects.Event{
		Kind:    subjects.EventCertAdded,
		Actor:   bus.Caller(ctx),
		Message: "a certificate was supplied for " + s.Hostname,
		Data:    map[string]string{"name": s.Hostname},
	})
	is.Fleet.Announce(ctx)
	return bus.Done(ctx, step), nil
}

// Remove undoes Add.
func (is *Issuer) Remove(ctx context.Context, req subjects.HostnameRequest) (subjects.Result, error) {
	hostname := spec.NormalHostname(req.Hostname)
	if s, _ := is.State.Supplied.Get(suppliedKey(hostname)); s.Hostname != hostname || hostname == "" {
		return subjects.Result{}, subjects.Errorf(subjects.CodeNotFound, "no certificate was supplied for %.300q; see mcp cert list",
			hostname)
	}
	if err := is.State.Supplied.Delete(suppliedKey(hostname)); err != nil {
		return subjects.Result{}, err
	}
	is.State.Emit(subjects.Event{
		Kind:    subjects.EventCertRemoved,
		Actor:   bus.Caller(ctx),
		Message: "the certificate supplied for " + hostname + " was removed",
		Data:    map[string]string{"name": hostname},
	})
	is.Fleet.Announce(ctx)
	return bus.Done(ctx, subjects.Step{Name: "remove", Status: subjects.StepOK}), nil
}

// Fetch gives a node the supplied certificate for one of its names.
func (is *Issuer) Fetch(ctx context.Context, req subjects.FetchRequest) (none subjects.Supplied, err error) {
	if _, err := is.authorize(ctx, req.Hostname); err != nil {
		return none, err
	}
	for _, name := range subjects.SuppliedFor(req.Hostname) {
		if s, ok := is.State.Supplied.Get(suppliedKey(name)); ok {
			s.SealedKey, err = is.Opener.Reseal(req.Recipient, subjects.SealCertificate, s.SealedKey)
			return s, err
		}
	}
	return none, subjects.Errorf(subjects.CodeNotFound, "no certificate was supplied for %s", req.Hostname)
}

// check refuses a certificate that clients would, and puts its chain in order.
func (is *Issuer) check(s *subjects.Supplied) (step subjects.Step, err error) {
	if err := spec.CheckHostname(strings.TrimPrefix(s.Hostname, "*.")); err != nil {
		return step, err
	} else if len(s.Chain)+len(s.SealedKey) > maxChain {
		return step, fmt.Errorf("the certificate and key are larger than the limit of %d KiB", maxChain>>10)
	}
	key, err := is.Opener.Open(subjects.SealCertificate, s.SealedKey)
	if err != nil {
		return step, fmt.Errorf("the key is not sealed to this master: %w", err)
	}
	chain, err := chainFor([]byte(s.Chain), key)
	if err != nil {
		return step, err
	}
	leaf, top := chain[0], chain[len(chain)-1]
	if wildcard := strings.HasPrefix(s.Hostname, "*."); wildcard && !slices.Contains(leaf.DNSNames, s.Hostname) ||
		!wildcard && leaf.VerifyHostname(s.Hostname) != nil {
		return step, fmt.Errorf("the certificate does not match %s: it is for %s", s.Hostname,
			cmp.Or(strings.Join(leaf.DNSNames, ", "), "no hostname"))
	}
	s.Chain = ""
	intermediates := x509.NewCertPool()
	for _, cert := range chain {
		if now := time.Now(); now.After(cert.NotAfter) {
			return step, fmt.Errorf("the certificate of %s expired on %s", nameOf(cert), cert.NotAfter.Format(time.DateOnly))
		} else if now.Before(cert.NotBefore) {
			return step, fmt.Errorf("the certificate of %s is not valid before %s", nameOf(cert), cert.NotBefore.Format(time.RFC3339))
		}
		intermediates.AddCert(cert)
		s.Chain += string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Raw}))
	}
	step = subjects.Step{Name: "certificate", Status: subjects.StepOK, Detail: "valid until " + leaf.NotAfter.Format(time.DateOnly)}
	if _, err := leaf.Verify(x509.VerifyOptions{Roots: is.roots, Intermediates: intermediates}); err == nil ||
		bytes.Equal(top.RawIssuer, top.RawSubject) {
		return step, nil
	} else if len(chain) == 1 {
		return step, fmt.Errorf("the certificate lacks its intermediates: %q issued it, and is neither in the file nor a "+
			"known root; give the full chain, with the root if that is private", leaf.Issuer)
	}
	step.Status, step.Detail = subjects.StepWarning,
		step.Detail+fmt.Sprintf("; its chain ends at %q, which clients must trust as a root", top.Issuer)
	return step, nil
}

// chainFor finds the certificate of a key, and its issuers, in whatever order the file has them.
func chainFor(text, key []byte) (chain []*x509.Certificate, err error) {
	var rest []*x509.Certificate
	mismatch := errors.New("the file has no certificate in PEM")
	for block, more := pem.Decode(text); block != nil; block, more = pem.Decode(more) {
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("the file's %s is not a certificate: %w", block.Type, err)
		}
		_, err = tls.X509KeyPair(pem.EncodeToMemory(block), key)
		if err == nil && chain == nil {
			chain = append(chain, cert)
			continue
		}
		rest = append(rest, cert)
		if len(rest) == 1 {
			mismatch = fmt.Errorf("the key does not match the certificate: %w", err)
		}
	}
	for chain != nil {
		i := slices.IndexFunc(rest, func(issuer *x509.Certificate) bool {
			return chain[len(chain)-1].CheckSignatureFrom(issuer) == nil
		})
		if i < 0 {
			return chain, nil
		}
		chain = append(chain, rest[i])
		rest = slices.Delete(rest, i, i+1)
	}
	return nil, mismatch
}

func nameOf(cert *x509.Certificate) string {
	return cmp.Or(strings.Join(cert.DNSNames, ", "), cert.Subject.String())
}
