package bus

import (
	"crypto/ecdh"
	"crypto/hpke"
	"crypto/rand"

	"github.com/metacircular/mcp/subjects"
)

var sealing = hpke.DHKEM(ecdh.X25519())

// An Opener opens what was sealed to its Recipient.
type Opener struct {
	subjects.Recipient
	key hpke.PrivateKey
}

// NewOpener derives a key from a secret, or with nil makes a new one.
func NewOpener(secret []byte) (*Opener, error) {
	if secret == nil {
		secret = []byte(rand.Text() + rand.Text())
	}
	key, err := sealing.DeriveKeyPair(secret)
	if err != nil {
		return nil, err
	}
	return &Opener{subjects.Recipient{Key: key.PublicKey().Bytes()}, key}, nil
}

// Seal encrypts to a recipient. The same info is needed to open it, so one secret cannot be passed off as another.
func Seal(to subjects.Recipient, info string, plain []byte) ([]byte, error) {
	key, err := sealing.NewPublicKey(to.Key)
	if err != nil {
		return nil, err
	}
	return hpke.Seal(key, hpke.HKDFSHA256(), hpke.ChaCha20Poly1305(), []byte(info), plain)
}

// Open undoes Seal.
func (o *Opener) Open(info string, sealed []byte) ([]byte, error) {
	return hpke.Open(o.key, hpke.HKDFSHA256(), hpke.ChaCha20Poly1305(), []byte(info), sealed)
}

// Reseal passes on what was sealed to o.
func (o *Opener) Reseal(to subjects.Recipient, info string, sealed []byte) ([]byte, error) {
	plain, err := o.Open(info, sealed)
	if err != nil {
		return nil, err
	}
	return Seal(to, info, plain)
}
