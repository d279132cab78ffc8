//go:build vm

package vm

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/metacircular/mcp/contrib/lab"
)

// database defines a service with data, which answers the two apps with its name on port 5432, and echoes their datagrams.
func database(name, node string) string {
	return fmt.Sprintf(`name = %[1]q
node = %[2]q
[[components]]
name = "db"
image = %[3]q
env = ["VERSION=%[1]s", "UDP=:53"]
volumes = ["data:/data"]
routes = [{ mode = "tcp", port = 5432, container_port = 8080, from = ["on-vps", "on-home"] },
  { mode = "udp", port = 53, container_port = 53, from = ["on-vps", "on-home"] }]
`, name, node, appImage)
}

func callsOtherServices(f *fleet) {
	databases := map[string]string{"orders": "home", "users": "home", "stock": "vps"}
	for name, node := range databases {
		f.deploy(database(name, node)).OK()
	}
	thirds := map[*lab.VM]string{f.vps: "db", f.home: "notes"} // names that public DNS has
	for vm, third := range thirds {
		f.deploy(app(vm.Name)).OK()
		f.deploy(strings.ReplaceAll(app(vm.Name), "on-"+vm.Name, third)).OK()
		f.awaitBody("https://"+third+".example.com", "one")
	}
	refusesThird := func(vm *lab.VM, url string) {
		_, err := f.fetch("https://" + thirds[vm] + ".example.com/fetch?url=" + url)
		lab.Contains(f.t, fmt.Sprint(err), "500 Internal Server Error")
	}
	callAll := func() {
		for _, vm := range f.both() {
			for name := range databases {
				f.awaitBody(through(vm, "http://"+name+".svc.mcp.internal:5432"), name)
				f.awaitBody(urlOf(vm)+"/datagram?to="+name+".svc.mcp.internal:53", "echo")
				refusesThird(vm, "http://"+name+".svc.mcp.internal:5432")
			}
		}
	}
	callAll()
	f.vps.Must("systemctl stop mcp-master")
	for _, vm := range f.both() {
		vm.Must("systemctl restart mcp-agent")
	}
	callAll()
	f.vps.Must("systemctl start mcp-master")
	f.awaitHealthyNodes()

	for name, vm := range map[string]*lab.VM{"orders": f.home, "stock": f.vps} {
		own := "http://" + f.must("exec", name, "--", "busybox", "hostname", "-i") + ":8080"
		lab.Equal(f.t, "the container's own address", f.must("exec", name, "--", "busybox", "wget", "-qO-", own), name)
		refusesThird(vm, own)
		forward := f.laptop.StartCommand("forward-"+name, f.onLaptop("mcp", "forward", name, "15432:8080"))
		forward.Await("Forwarding")
		body, err := lab.Body((&http.Client{Transport: &http.Transport{DialContext: f.laptop.Dial, DisableKeepAlives: true}}).Get("http://127.0.0.1:15432"))
		lab.Equal(f.t, "the forwarded port", fmt.Sprint(body, err), name+"<nil>")
		forward.Stop()
	}

	f.must("migrate", "users", "--to", "vps")
	for _, vm := range f.both() {
		lab.Equal(f.t, "the next call", f.mustFetch(through(vm, "http://users.svc.mcp.internal:5432")), "users")
	}
	f.home.Must("echo '" + f.acme.RootPEM + "' >/tmp/roots.pem")
	f.await(func() error {
		got := f.home.Run("curl -sS --cacert /tmp/roots.pem --resolve on-home.example.com:443:192.168.1.2 https://on-home.example.com")
		return lab.Same("the public hostname at home", got.Stdout+got.Stderr, "one")
	})
}
