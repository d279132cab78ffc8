package lab

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/crypto/poly1305" //nolint:staticcheck // restic's format has it
	"golang.org/x/crypto/scrypt"

	"github.com/metacircular/mcp/kv/restic"
)

// RepositoryPassword opens every repository of a lab.
const RepositoryPassword = "correct horse battery"

// CurrentResticPath returns a PATH on which restic is conda-forge's, and not Debian's.
func CurrentResticPath(t testing.TB) string {
	return filepath.Join(Unpacked(t, "conda"), "bin") + ":" + os.Getenv("PATH")
}

// A Repository is a place for one, with what mcp needs to reach it.
type Repository struct {
	URL string
	// Dir has its files, and Flags are those for mcp repository add and mcp-master restore.
	Dir   string
	Flags []string
	// Secrets must show nowhere.
	Secrets []string

	t testing.TB
}

func newRepository(t testing.TB, url, dir string) *Repository {
	Need(t, "restic")
	password := filepath.Join(t.TempDir(), "password")
	Check(t, os.WriteFile(password, []byte(RepositoryPassword+"\n"), 0o600))
	return &Repository{URL: url, Dir: dir, Flags: []string{"--password-file", password}, Secrets: []string{RepositoryPassword}, t: t}
}

// PathRepository returns a folder that every machine sees.
func PathRepository(t testing.TB) *Repository {
	dir := filepath.Join(t.TempDir(), "repository")
	return newRepository(t, dir, dir)
}

// S3Key and S3Secret open every S3 server of a lab.
const S3Key, S3Secret = "AKIALABLABLAB", "s3cr3t/of+the+lab"

// S3Repository starts an S3 server on a machine.
func (m *Machine) S3Repository() *Repository {
	const key, secret = S3Key, S3Secret
	dir := filepath.Join(m.Dir, "s3")
	Check(m.t, os.MkdirAll(dir+"/fleet", 0o755))
	rclone := filepath.Join(Unpacked(m.t, "conda"), "bin", "rclone")
	m.Start("s3", rclone, "serve", "s3", dir, "--addr", m.Addr(9000), "--auth-key", key+","+secret, "--dir-cache-time", "0s").Await("Starting s3 server")
	r := newRepository(m.t, "s3:http://"+m.Addr(9000)+"/fleet", dir+"/fleet")
	env := m.Write("s3.env", "# as saved on Windows\r\nexport AWS_ACCESS_KEY_ID="+key+"\r\nAWS_SECRET_ACCESS_KEY=\""+secret+"\"\r\n")
	r.Flags, r.Secrets = append(r.Flags, "--env-file", env), append(r.Secrets, secret)
	return r
}

// SFTPRepository starts an SSH server on a machine that has namespaces.
func (m *Machine) SFTPRepository() *Repository {
	Need(m.t, "dropbear", "ssh", "/usr/lib/sftp-server")
	m.Must("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key")
	m.Write("home/.ssh/authorized_keys", m.Must("cat", "key.pub"))
	m.Must("mount", "--bind", m.Write("passwd", "root:x:0:0::"+m.Dir+"/home:/bin/sh\n"), "/etc/passwd")
	m.Must("dropbearkey", "-t", "ed25519", "-f", "host-key")
	m.Start("sshd", "dropbear", "-F", "-E", "-s", "-p", m.Addr(2200), "-r", "host-key").Await("Not backgrounding")
	r := newRepository(m.t, "sftp://root@"+m.Addr(2200)+"/fleet", m.Dir+"/home/fleet")
	r.Flags, r.Secrets = append(r.Flags, "--ssh-key", m.Dir+"/key"), append(r.Secrets, strings.Split(m.Must("cat", "key"), "\n")[3])
	return r
}

// Restic runs the stock program on the repository's files.
func (r *Repository) Restic(args ...string) Result {
	r.t.Helper()
	return Run(r.t, r.Command("restic", append([]string{"--no-lock"}, args...)...))
}

// Command prepares a program in whose environment restic finds the repository's files.
func (r *Repository) Command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "RESTIC_REPOSITORY=" + r.Dir, "RESTIC_PASSWORD=" + RepositoryPassword,
		"RESTIC_CACHE_DIR=" + r.t.TempDir()}
	return cmd
}

// Files returns the names of those in one of its folders, such as "locks".
func (r *Repository) Files(folder string) []string {
	pattern := "/*"
	if folder == "data" {
		pattern = "/*/*"
	}
	paths, err := filepath.Glob(filepath.Join(r.Dir, folder) + pattern)
	Check(r.t, err)
	return paths
}

// Init makes the repository, with keys for master and nodes that are quick to open. restic's own take half a second of each run.
func (r *Repository) Init() *Repository {
	r.t.Helper()
	r.Restic("init").OK()
	path := r.Files("keys")[0]
	text, err := os.ReadFile(path)
	Check(r.t, err)
	var key keyFile
	Check(r.t, json.Unmarshal(text, &key))
	plain, _ := key.crypt(r.t, RepositoryPassword, key.Data[aes.BlockSize:len(key.Data)-poly1305.TagSize])
	addKey := func(password string) {
		key.N, key.P = 16, 1
		sealed, mac := key.crypt(r.t, password, plain)
		key.Data = slices.Concat(key.Data[:aes.BlockSize], sealed, mac)
		text, err := json.Marshal(key)
		Check(r.t, err)
		Check(r.t, os.WriteFile(filepath.Join(r.Dir, "keys", fmt.Sprintf("%x", sha256.Sum256(text))), text, 0o600))
	}
	addKey(RepositoryPassword)
	Check(r.t, os.Remove(path))
	addKey(r.NodePassword())
	return r
}

// NodePassword returns the one that nodes get for a repository which has been made.
func (r *Repository) NodePassword() string {
	var config struct{ ID string }
	Check(r.t, json.Unmarshal([]byte(r.Restic("--json", "cat", "config").OK()), &config))
	password, _, err := restic.Derive(RepositoryPassword, config.ID)
	Check(r.t, err)
	return password
}

// A keyFile has the repository's key, sealed with its password: an IV, AES-256 in counter mode, and Poly1305-AES.
type keyFile struct {
	KDF  string `json:"kdf"`
	N    int    `json:"N"`
	R    int    `json:"r"`
	P    int    `json:"p"`
	Salt []byte `json:"salt"`
	Data []byte `json:"data"`
}

func (k keyFile) crypt(t testing.TB, password string, in []byte) (out, mac []byte) {
	iv := k.Data[:aes.BlockSize]
	derived, err := scrypt.Key([]byte(password), k.Salt, k.N, k.R, k.P, 64)
	Check(t, err)
	content, err := aes.NewCipher(derived[:32])
	Check(t, err)
	out = make([]byte, len(in))
	cipher.NewCTR(content, iv).XORKeyStream(out, in)

	nonce, err := aes.NewCipher(derived[32:48])
	Check(t, err)
	var once [32]byte
	var sum [poly1305.TagSize]byte
	copy(once[:16], derived[48:])
	nonce.Encrypt(once[16:], iv)
	poly1305.Sum(&sum, out, &once)
	return out, sum[:]
}

// AddRepository gives a cluster a repository called offsite.
func (c *Cluster) AddRepository(r *Repository) Result {
	c.t.Helper()
	return c.Run(append([]string{"repository", "add", "offsite", r.URL}, r.Flags...)...)
}
