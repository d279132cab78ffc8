// Command mcp-agent runs and serves what the master assigns to one node.
package main

import (
	"github.com/metacircular/mcp/cmd/internal/agentcmd"
	"github.com/metacircular/mcp/cmd/internal/program"
)

func main() { program.Main(agentcmd.Root()) }
