package agent_test

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strconv"
	"testing"

	"github.com/metacircular/mcp/agent"
	"github.com/metacircular/mcp/bus"
)

const firstPort = 10000

// TestMain makes the test binary a crowd for contrib/bench, if it is run as: BINARY crowd DIR IP
func TestMain(m *testing.M) {
	if len(os.Args) == 4 && os.Args[1] == "crowd" {
		runCrowd(os.Args[2], os.Args[3])
	}
	os.Exit(m.Run())
}

// runCrowd runs many agents in one process, for ever. Each joins with a line of its standard input, and is a real agent
// but for its instances, which are in memory. An empty line has it collect its garbage, so that this need not happen
// while something is timed.
func runCrowd(dir, ip string) {
	// Their shared heap is gigabytes, and each collection stalls them all for seconds.
	debug.SetGCPercent(-1)
	debug.SetMemoryLimit(7 << 30)
	port := firstPort
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); port++ {
		if lines.Text() == "" {
			runtime.GC()
			fmt.Println("collected")
			continue
		}
		token, err := bus.ParseToken(lines.Text())
		if err != nil {
			log.Fatal(err)
		}
		address := net.JoinHostPort(ip, strconv.Itoa(port))
		cfg := agent.Config{
			Dir:            filepath.Join(dir, token.Node),
			Masters:        token.Leaves,
			Addresses:      []string{address},
			Listen:         address,
			Bind:           ip,
			Runtime:        agent.Runtime{Kind: "process"},
			Processes:      new(memory),
			PortMap:        map[int]int{0: 0},
			MaxConnections: 1024,
			Version:        "crowd",
			Log:            slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})),
		}
		if _, err := agent.Join(context.Background(), cfg.Dir, token); err != nil {
			log.Fatal(err)
		}
		go func() { log.Fatal(agent.Run(context.Background(), cfg)) }()
		fmt.Println("joined", token.Node)
	}
	select {}
}
