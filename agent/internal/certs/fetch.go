package certs

import (
	"context"
	"crypto"
	"errors"
	"os"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
)

// fetch asks the master for a slot's chain, and returns it with its key. A failure may say when to try again.
func (s *Store) fetch(ctx context.Context, n need) (text []byte, retry time.Time, err error) {
	if n.source == subjects.SourceSupplied {
		text, err = s.fetchSupplied(ctx, n.name)
		return text, retry, err
	}
	call := subjects.CertSign
	var key []byte
	var csr string
	switch n.source {
	case sourceNode: // the fleet knows the node by its key, so that stays
		call = subjects.CertRenew
		key, csr, err = bus.RequestFor(n.load().cert.PrivateKey)
	case subjects.SourceACME:
		call = subjects.CertOrder
		key, csr, err = n.request()
	default:
		key, csr, err = bus.NewCSR()
	}
	if err != nil {
		return nil, retry, err
	}
	rep, err := bus.Request(ctx, s.cfg.Conn, call, s.cfg.Node, subjects.CertRequest{Hostname: n.name, CSR: csr, Current: n.current()})
	if err == nil && rep.Problem != "" {
		err = errors.New(rep.Problem)
	} else if err == nil && rep.Chain == "" {
		err = errPending
	}
	return append([]byte(rep.Chain+"\n"), key...), rep.Retry, err
}

// request keeps one key until its order is done, so that after a restart the master knows it and orders nothing anew.
func (n need) request() (key []byte, csr string, err error) {
	text, _ := os.ReadFile(n.path + requestSuffix)
	private, err := bus.ParseKey(text)
	if old := n.load().cert; err == nil &&
		(old == nil || !old.Leaf.PublicKey.(interface{ Equal(crypto.PublicKey) bool }).Equal(private.Public())) {
		return bus.RequestFor(private, n.name)
	}
	key, csr, err = bus.NewCSR(n.name)
	if err == nil {
		err = n.write(requestSuffix, key)
	}
	return key, csr, err
}

func (s *Store) fetchSupplied(ctx context.Context, name string) ([]byte, error) {
	opener, err := bus.NewOpener(nil)
	if err != nil {
		return nil, err
	}
	supplied, err := bus.Request(ctx, s.cfg.Conn, subjects.CertFetch, s.cfg.Node,
		subjects.FetchRequest{Hostname: name, Recipient: opener.Recipient})
	if err != nil {
		return nil, err
	}
	key, err := opener.Open(subjects.SealCertificate, supplied.SealedKey)
	return append([]byte(supplied.Chain), key...), err
}
