package bench

import (
	"fmt"
	"os"
	"strings"

	"github.com/metacircular/mcp/contrib/lab"
)

// page is what the app answers.
var page = strings.Repeat("x", 1024)

// The app is nginx, with a page and a large file. Every proxy leads to the same one.
const appConfig = `daemon off; user root; pid %[1]s/app.pid; events { worker_connections 4096; }
http { access_log off; keepalive_requests 1000000000; sendfile on; %[2]s
	server { listen 127.0.0.1:8080; location / { return 200 "%[3]s"; } location /large { root %[1]s; } } }`

const tempPaths = `client_body_temp_path /run/n; proxy_temp_path /run/n; fastcgi_temp_path /run/n;
	uwsgi_temp_path /run/n; scgi_temp_path /run/n;`

// appOn defines the app as a service with a machine's name. Its route comes last.
func appOn(r run, m *lab.Machine) string {
	const definition = `name = %q
node = %[1]q
[[components]]
name = "web"
exec = [%q, "-e", "stderr", "-c", %q]
[[components.routes]]
hostname = "%[1]s.example.com"
public = true
container_port = 8080
`
	config := m.Write("app.conf", fmt.Sprintf(appConfig, m.Dir, tempPaths, page))
	return fmt.Sprintf(definition, m.Name, lab.Unpacked(r, "proxies")+"/sbin/nginx", config)
}

// The ports of the peers. One leads to the app on its own machine, and Two to the same proxy on another.
const (
	nginxOne, nginxTwo     = 7443, 7444
	caddyOne, caddyTwo     = 8443, 8444
	traefikOne, traefikTwo = 6443, 6444
)

// Each peer keeps as many idle connections as mcp does, and speaks HTTP/1.1 between hops, which is the quickest for all.
const nginxConfig = `daemon off; user root; pid %[1]s/proxy.pid; worker_processes auto; events { worker_connections 4096; }
http { access_log off; keepalive_requests 1000000000; %[2]s
	upstream app { server 127.0.0.1:8080; keepalive 1024; keepalive_requests 1000000000; }
	upstream next { server %[3]s; keepalive 1024; keepalive_requests 1000000000; }
	ssl_protocols TLSv1.3; ssl_certificate %[1]s/cert.pem; ssl_certificate_key %[1]s/key.pem;
	proxy_ssl_protocols TLSv1.3; proxy_http_version 1.1; proxy_max_temp_file_size 0;
	proxy_set_header Connection ""; proxy_set_header Host $host;
	proxy_set_header X-Forwarded-For $remote_addr; proxy_set_header X-Forwarded-Proto https;
	server { listen 7443 ssl http2; location / { proxy_pass http://app; } }
	server { listen 7444 ssl http2; location / { proxy_pass https://next; } } }`

func startNginx(r run, m, next *lab.Machine) {
	config := m.Write("proxy.conf", fmt.Sprintf(nginxConfig, m.Dir, tempPaths, next.Addr(nginxOne)))
	m.Start("nginx", lab.Unpacked(r, "proxies")+"/sbin/nginx", "-e", "stderr", "-c", config)
}

const caddyConfig = `{
	admin off
	auto_https off
	servers {
		protocols h1 h2
	}
}
:8443 {
	tls cert.pem key.pem
	reverse_proxy 127.0.0.1:8080 {
		transport http {
			keepalive_idle_conns_per_host 1024
		}
	}
}
:8444 {
	tls cert.pem key.pem
	reverse_proxy %s {
		transport http {
			tls_trusted_ca_certs cert.pem
			tls_server_name peer.example.com
			versions 1.1
			keepalive_idle_conns_per_host 1024
		}
	}
}
`

func startCaddy(r run, m, next *lab.Machine) {
	config := m.Write("Caddyfile", fmt.Sprintf(caddyConfig, next.Addr(caddyOne)))
	m.Start("caddy", lab.Unpacked(r, "proxies")+"/bin/caddy", "run", "--adapter", "caddyfile", "--config", config)
}

const traefikConfig = `
tls.stores.default.defaultCertificate = { certFile = "cert.pem", keyFile = "key.pem" }
[http]
routers.one = { entryPoints = ["one"], rule = 'PathPrefix("/")', service = "app", tls = {} }
routers.two = { entryPoints = ["two"], rule = 'PathPrefix("/")', service = "next", tls = {} }
services.app.loadBalancer = { servers = [{ url = "http://127.0.0.1:8080" }], serversTransport = "kept" }
services.next.loadBalancer = { servers = [{ url = "https://%s" }], serversTransport = "kept" }
serversTransports.kept = { maxIdleConnsPerHost = 1024, disableHTTP2 = true, serverName = "peer.example.com", rootCAs = ["cert.pem"] }
`

func startTraefik(r run, m, next *lab.Machine) {
	config := m.Write("routes.toml", fmt.Sprintf(traefikConfig, next.Addr(traefikOne)))
	m.Start("traefik", lab.Unpacked(r, "conda")+"/bin/traefik", "--global.checkNewVersion=false", "--global.sendAnonymousUsage=false",
		"--entryPoints.one.address=:6443", "--entryPoints.two.address=:6444", "--providers.file.filename="+config)
}

// startSSHTunnel has port 8080 of a server lead to that of a home, as ssh -R does.
func startSSHTunnel(r run, home, server *lab.Machine) {
	usr, key := lab.Unpacked(r, "sshd"), home.Dir+"/id"
	home.Must("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
	server.Must("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "host")

	// sshd needs a user and a folder of its own, and its helper programs in their place.
	users := server.Write("passwd", "root:x:0:0::/root:/bin/sh\nsshd:x:999:999::/run/sshd:/bin/false\n")
	server.Must("mount", "--bind", users, "/etc/passwd")
	server.Must("mount", "--bind", server.Write("shadow", "root:*:1::::::\n"), "/etc/shadow")
	server.Must("mount", "--bind", usr+"/lib/openssh", "/usr/lib/openssh")
	server.Must("mkdir", "/run/sshd")
	server.Start("sshd", usr+"/sbin/sshd", "-D", "-e", "-f", os.DevNull, "-h", server.Dir+"/host",
		"-o", "AuthorizedKeysFile="+key+".pub", "-o", "StrictModes=no").Await("Server listening")

	home.Start("ssh", "ssh", "-v", "-N", "-F", "none", "-i", key, "-o", "StrictHostKeyChecking=no",
		"-o", "UserKnownHostsFile="+os.DevNull, "-R", "8080:127.0.0.1:8080", "root@"+server.IP).Await("remote forward success")
}
