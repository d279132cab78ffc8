//go:build vm

package vm

import (
	"net/http"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

// keepsCurrent has a tag move under a service with data on each machine, and looks at the result in the logs and on the master's dashboard.
func keepsCurrent(f *fleet) {
	push := func(tag, version string) {
		f.lab.Push("moving:"+tag, version, func(c *v1.Config) { c.Env = append(c.Env, "LISTEN=:8080") })
	}
	definition := func(vm *lab.VM, update string) string {
		text := strings.Replace(app(vm.Name, `volumes = ["moving:/data"]`), appImage, registry+"/moving:1.0", 1)
		return strings.Replace(text, "[[components]]", update+"\n[[components]]", 1)
	}
	push("1.0", "one")
	for _, vm := range f.both() {
		f.deploy(definition(vm, `update.auto = "@every 30s"`)).OK()
	}
	push("1.1", "newer")
	push("1.0", "two")
	for _, vm := range f.both() {
		service := "on-" + vm.Name
		f.awaitBody(urlOf(vm), "two")
		f.await(func() error {
			return lab.Same("the change", ask[subjects.ServiceStatus](f, "status", service).Change, "")
		})
		lab.Contains(f.t, f.must("outdated", service), "1.1")
		lab.Contains(f.t, f.must("snapshot", "list", service), service)
		lab.Contains(f.t, f.must("logs", service, "--grep", "^starting"), "starting one\n", "starting two")
	}

	f.vps.Must(`printf '\n[dashboard]\nhostname = "mcp.example.com"\n' >>/var/lib/mcp-master/mcp-master.toml; systemctl restart mcp-master`)
	f.awaitHealthyNodes()
	f.await(func() error {
		_, err := f.fetch("https://mcp.example.com")
		return err
	})
	call := func(method, path, secret string) string {
		req, err := http.NewRequest(method, "https://mcp.example.com/api/"+path, nil)
		lab.Check(f.t, err)
		req.Header.Set("Authorization", "Bearer "+secret)
		body, err := lab.Body(f.browser.Do(req))
		lab.Check(f.t, err)
		return body
	}
	_, token, _ := strings.Cut(f.must("ui", "--link"), "#token=")
	key := call(http.MethodPost, "session", token)
	lab.Contains(f.t, call(http.MethodGet, "services/on-home/logs/search?text=STARTING", key), "starting one", "starting two")

	for _, vm := range f.both() { // later parts have the same names, and no data
		f.must("undeploy", "on-"+vm.Name)
		f.must("purge", "on-"+vm.Name, "--yes")
	}
}
