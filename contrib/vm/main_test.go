//go:build vm

package vm

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/metacircular/mcp/contrib/lab"
)

var (
	chosen = flag.String("part", "", "the parts to run, between commas (default: all)")
	hold   = flag.Bool("hold", false, "keep the machines at the end, until an interrupt")
)

// fleetParts share two machines. Each leaves them with no service running.
var fleetParts = []struct {
	name string
	run  func(*fleet)
}{
	{"public", servesThePublic},
	{"names", reachesInternalNames},
	{"calls", callsOtherServices},
	{"events", noticesExits},
	{"checks", runsImageChecks},
	{"paths", usesHostPaths},
	{"ports", publishesPorts},
	{"devices", usesCDIDevices},
	{"applications", runsApplications},
	{"compose", runsComposeProjects},
	{"updates", keepsCurrent},
	{"data", keepsData},
	{"offsite", keepsDataOffsite},
	{"power", survivesPowerCuts},
}

func TestMain(m *testing.M) {
	flag.Parse()
	known := []string{"setup", "upgrade", "arm64"}
	for _, part := range fleetParts {
		known = append(known, part.name)
	}
	for name := range strings.SplitSeq(*chosen, ",") {
		if name != "" && !slices.Contains(known, name) {
			fmt.Printf("there is no part %q; the parts are %s\n", name, strings.Join(known, ", "))
			os.Exit(2)
		}
	}
	lab.Patience = 6 * time.Minute
	os.Exit(m.Run())
}

func wanted(part string) bool {
	return *chosen == "" || slices.Contains(strings.Split(*chosen, ","), part)
}

func TestMachines(t *testing.T) {
	needsFleet := wanted("setup")
	for _, part := range fleetParts {
		needsFleet = needsFleet || wanted(part.name)
	}
	if needsFleet {
		t.Run("fleet", runFleetParts)
	}
	if wanted("upgrade") {
		t.Run("upgrade", upgradesFromTheRelease)
	}
	if wanted("arm64") {
		t.Run("arm64", runsOnARM)
	}
}

func runFleetParts(t *testing.T) {
	var f *fleet
	if wanted("setup") {
		f = bootMachines(t, "blank.img")
		setsUpInSpiteOfTrouble(f)
	} else {
		f = bootMachines(t, "podman.img")
		f.vps.Must("rm -rf /var/lib/cni") // podman's package makes it at a boot, which a new install has not had
		f.must(f.initArgs()...)
		f.must("node", "add", "home", "--ssh", "me@home")
	}
	for _, part := range fleetParts {
		if wanted(part.name) {
			t.Run(part.name, func(t *testing.T) { part.run(f.in(t)) })
		}
	}
}

// holdMachines waits for an interrupt, if that was asked for, so that the machines can be looked at.
func (f *fleet) holdMachines() {
	if !*hold {
		return
	}
	fmt.Printf("The machines stay until an interrupt. For a shell that has mcp, and ssh to vps and home:\n  %s\n",
		strings.Join(f.onLaptop("sh").Args, " "))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	<-ctx.Done()
}
