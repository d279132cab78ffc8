// Command mcp-master is the control plane's hub, store and CA.
package main

import (
	"github.com/metacircular/mcp/cmd/internal/mastercmd"
	"github.com/metacircular/mcp/cmd/internal/program"
)

func main() { program.Main(mastercmd.Root()) }
