package bus

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
)

// NewCSR makes a private key, and a request that carries only its public half. Both are PEM.
func NewCSR(hostnames ...string) (key []byte, csr string, err error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, "", err
	}
	return RequestFor(private, hostnames...)
}

// RequestFor is NewCSR for a key that exists.
func RequestFor(private crypto.PrivateKey, hostnames ...string) (key []byte, csr string, err error) {
	keyDER, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		return nil, "", err
	}
	csrDER, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{DNSNames: hostnames}, private)
	if err != nil {
		return nil, "", err
	}
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}),
		string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: csrDER})), nil
}

// ParseKey reads a key that NewCSR made.
func ParseKey(text []byte) (crypto.Signer, error) {
	block, _ := pem.Decode(text)
	if block == nil {
		return nil, errors.New("not a key in PEM")
	}
	key, err := x509.ParsePKCS8PrivateKey(block.Bytes)
	if signer, ok := key.(crypto.Signer); ok {
		return signer, nil
	}
	return nil, cmp.Or(err, errors.New("the key cannot sign"))
}

// ParseCSR reads a request, and checks that its own key signed it.
func ParseCSR(text string) (*x509.CertificateRequest, error) {
	block, _ := pem.Decode([]byte(text))
	if block == nil {
		return nil, errors.New("the certificate request is not PEM")
	}
	request, err := x509.ParseCertificateRequest(block.Bytes)
	if err == nil {
		err = request.CheckSignature()
	}
	if err != nil {
		return nil, fmt.Errorf("bad certificate request: %w", err)
	}
	return request, nil
}

// ParseCertificate returns the first certificate in PEM text.
func ParseCertificate(text []byte) (*x509.Certificate, error) {
	block, _ := pem.Decode(text)
	if block == nil {
		return nil, errors.New("not a certificate in PEM")
	}
	return x509.ParseCertificate(block.Bytes)
}

// Roots returns the machine's roots, with those of a file if one is named.
func Roots(path string) (*x509.CertPool, error) {
	roots, err := x509.SystemCertPool()
	if err != nil || path == "" {
		return roots, err
	}
	text, err := os.ReadFile(path)
	if err == nil && !roots.AppendCertsFromPEM(bytes.TrimPrefix(text, []byte("\ufeff"))) {
		err = fmt.Errorf("%s has no certificate in PEM", path)
	}
	return roots, err
}
