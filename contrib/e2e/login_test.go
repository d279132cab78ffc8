package e2e

import (
	"cmp"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/nats-io/nats.go"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

func signToken(t *testing.T, algorithm jose.SignatureAlgorithm, key any, claims ...map[string]any) string {
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: algorithm, Key: key}, nil)
	lab.Check(t, err)
	builder := jwt.Signed(signer).Claims(map[string]any{"iss": "mcias", "aud": "mcp", "sub": "Ops Team", "exp": time.Now().Add(time.Minute).Unix(), "roles": []string{"staff", "admin"}})
	for _, more := range claims {
		builder = builder.Claims(more)
	}
	token, err := builder.Serialize()
	lab.Check(t, err)
	return token
}

func TestLogin(t *testing.T) {
	t.Parallel()
	lab.Slow(t)
	f := localFleet(t)
	public, private, err1 := ed25519.GenerateKey(nil)
	_, stranger, err2 := ed25519.GenerateKey(nil)
	der, err3 := x509.MarshalPKIXPublicKey(public)
	ci, err4 := rsa.GenerateKey(rand.Reader, 2048)
	lab.Check(t, errors.Join(err1, err2, err3, err4))
	jwks := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(map[string]any{"keys": []any{map[string]string{"kty": "unheard of"}, jose.JSONWebKey{Key: ci.Public(), KeyID: "one"}}})
	}))
	t.Cleanup(jwks.Close)
	profile := filepath.Join(t.TempDir(), "new", "mcp.toml")
	as := func(args ...string) lab.Result { return f.Run(append(args, "--config", profile)...) }
	login := func(token string) lab.Result {
		return as("login", "--token-file", f.lab.Outside.Write("token", "\ufeff"+token+"\r\n"), "--address", f.Master.Machine.Addr(9555), "--ca-cert", f.CA)
	}
	good := signToken(t, jose.EdDSA, private)
	login(good).Fails(1, "takes no logins")
	f.configure(t, fmt.Sprintf(`
[[identity.issuers]]
issuer = "mcias"
audience = "mcp"
public_key = %q
roles = [{ claims = { roles = "admin" }, role = "admin" }]
[[identity.issuers]]
issuer = "mcias"
audience = "brief"
public_key = %[1]q
lifetime = "3s"
roles = [{ claims = { verified = "true" }, role = "viewer" }]
[[identity.issuers]]
issuer = "ci"
audience = "mcp"
jwks_url = %q
ca_cert = %q
roles = [{ claims = { repository = "team/notes", ref = "main" }, role = "deployer", services = ["notes"] }]
`, f.Master.Machine.Write("mcias.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}))), jwks.URL,
		f.Master.Machine.Write("ci.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: jwks.Certificate().Raw})))))
	everything := f.watch(t, "mcp.>")

	type claims = map[string]any
	job := claims{"iss": "ci", "repository": "team/notes", "ref": "main"}
	login("nonsense").Fails(2, "not a JWT")
	login(signToken(t, jose.HS256, der)).Fails(2, "not a JWT")
	for reason, token := range map[string]string{
		"no key of mcias":   signToken(t, jose.EdDSA, stranger),
		"no key of ci":      signToken(t, jose.EdDSA, private, job),
		`audience "other"`:  signToken(t, jose.EdDSA, private, claims{"aud": "other"}),
		"has expired":       signToken(t, jose.EdDSA, private, claims{"exp": time.Now().Add(-time.Hour).Unix()}),
		"has no exp":        signToken(t, jose.EdDSA, private, claims{"exp": nil}),
		"the roles of ci":   signToken(t, jose.RS256, ci, job, claims{"ref": "fork"}),
		"none of the roles": signToken(t, jose.EdDSA, private, claims{"roles": []string{"administrator"}}),
	} {
		login(token).Fails(1, reason)
	}
	as("ps").Fails(2, "there is no profile")
	f.Run("login", "--token-file", f.lab.Outside.Write("token", good)).Fails(2, "only copy of a user's key")

	lab.Contains(t, login(good).OK(), "Logged in as ops-team-", "(admin)")
	as("node", "cordon", "rift").OK()
	f.Must("user", "remove", f.events(t, "--kind", "user.login")[0].Actor)
	as("ps").Fails(1, "does not accept")

	lab.Contains(t, login(signToken(t, jose.RS256, ci, job)).OK(), "(deployer of notes)")
	as("ps").OK()
	as("node", "uncordon", "rift").Fails(1, "needs an admin")
	as("forward", "notes", "0:80").Fails(1, "needs an admin")

	login(signToken(t, jose.EdDSA, private, claims{"aud": []string{"brief"}, "verified": true})).OK()
	lab.Await(t, func() error { return lab.Has(as("ps").Stderr, "your login ended") })
	lab.Equal(t, "the users that are left", len(lab.JSON[[]subjects.User](f.Cluster, "user", "list")), 2)
	lab.Lacks(t, everything.String()+f.Master.Log(), good[strings.LastIndex(good, "."):])

	anonymous, err := nats.Connect("tls://"+f.Master.Machine.Addr(9555), nats.RootCAs(f.CA), nats.NoReconnect(), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	lab.Check(t, err)
	t.Cleanup(anonymous.Close)
	overheard := record(t, anonymous, "_LOGIN.>")
	lab.Contains(t, fmt.Sprint(anonymous.LastError()), "Permissions Violation for Subscription")
	login(good).OK()
	lab.Check(t, cmp.Or(anonymous.Publish(subjects.PS.Subject("admin"), nil), anonymous.Flush()))
	lab.Contains(t, fmt.Sprint(anonymous.LastError()), "Permissions Violation for Publish")
	lab.Equal(t, "what it overheard", overheard, "")
}

func TestDeployerStaysWithinItsGrant(t *testing.T) {
	t.Parallel()
	lab.Slow(t)
	f := localFleet(t)
	dir := filepath.Join(t.TempDir(), "ci")
	f.Run("user", "add", "ci", "--role", "deployer").Fails(2, "at least one service")
	f.Run("user", "add", "ci", "--role", "deployer", "--service", "notes", "--allow", "all").Fails(2, "host-mounts")
	f.Must("user", "add", "ci", "--role", "deployer", "--service", "notes", "--allow", "processes", "--secret", "granted", "--dir", dir)
	as := func(args ...string) lab.Result { return f.Run(append(args, "--config", dir)...) }
	with := func(keys ...string) string {
		return service("notes", process(t, "web", "one"), strings.Join(keys, "\n"), internalRoute)
	}
	for _, name := range []string{"granted", "own", "others"} {
		f.feed(t, "hush", "secret", "set", name).OK()
	}
	f.Deploy(service("wiki", process(t, "web", "one"), `secrets = ["A=others"]`, internalRoute)).OK()
	f.Deploy(with(fmt.Sprintf(`volumes = ["%s:host"]`, t.TempDir()))).OK()
	f.Deploy(with(`secrets = ["A=own"]`)).OK()

	f.Deploy(with(`secrets = ["A=own", "B=granted"]`), "--config", dir).OK()
	for _, command := range []string{"restart", "stop", "start", "logs", "show", "rollback"} {
		as(command, "notes").OK()
		as(command, "wiki").Fails(1, "not of wiki")
	}
	f.Deploy(service("other", process(t, "web", "one")), "--config", dir).Fails(1, "not of other")
	f.Deploy(with(`secrets = ["A=others"]`), "--config", dir).Fails(1, "not granted: the secret others")
	f.Deploy(with("[[components.routes]]\nname = \"db\"\nhostname = \"db.svc.mcp.internal\""), "--config", dir).Fails(1, "internal hostnames must be")
	as("rollback", "notes", "--to", "1").Fails(1, "not granted: host-mounts")
	for keys, power := range map[string]string{
		`volumes = ["/etc:/etc:ro"]`: "host-mounts", `volumes = ["theirs:/data:external"]`: "host-mounts", `ports = ["5432:5432"]`: "host-ports",
		"[[components.routes]]\nmode = \"tcp\"\nport = 2222": "host-ports", `network = "host"`: "host-network", `network = "backend"`: "shared-networks",
		`cap_add = ["SYS_ADMIN"]`: "privileges", `security_opt = ["seccomp=unconfined"]`: "privileges",
	} {
		f.Deploy(service("notes", container("web", "localhost/notes:v1"), keys), "--config", dir).Fails(1, "not granted: "+power)
	}
	for _, command := range []string{"exec notes -- true", "pull notes /file -", "secret remove own", "user remove admin", "node add spare", "purge notes --yes"} {
		f.Run(append([]string{"--config", dir}, strings.Fields(command)...)...).Fails(1, "needs an admin")
	}
	archive := f.lab.Archive("one", runtime.GOARCH)
	for _, image := range []string{"localhost/notes:v1", "localhost/notes/db"} {
		as("image", "push", image, "--archive", archive).OK()
	}
	for _, image := range []string{"localhost/wiki:v1", "localhost/notes2:v1", "registry.example.com/notes:v1"} {
		as("image", "push", image, "--archive", archive).Fails(1, "may push only images called")
	}
	as("undeploy", "notes").OK()
}
