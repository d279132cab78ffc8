// Command mcp is the operator's CLI.
package main

import (
	"github.com/metacircular/mcp/cmd/internal/cli"
	"github.com/metacircular/mcp/cmd/internal/program"
)

func main() { program.Main(cli.Root()) }
