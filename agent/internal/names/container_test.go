package names

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"testing"
)

func TestSubjectHashIsOpenSSLs(t *testing.T) {
	var cert x509.Certificate
	subject := pkix.Name{Organization: []string{"mcp"}, CommonName: "mcp root ABCD2345"}.ToRDNSequence()
	cert.Subject.FillFromRDNSequence(&subject)
	const want = "d686f56d" // from openssl x509 -subject_hash
	if got := subjectHash(&cert); got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
}
