// Command badagent passes for mcp-agent until it should serve.
package main

import (
	"fmt"
	"os"
	"time"
)

func main() {
	if len(os.Args) > 1 && os.Args[1] == "version" {
		fmt.Println(`{"program": "mcp-agent", "version": "bad"}`)
		return
	}
	if os.Getenv("BAD_AGENT") == "late" { // its predecessor has yielded by the time that it fails
		fmt.Fprintln(os.NewFile(3, "reports"), "serving")
		time.Sleep(time.Second)
	}
	os.Exit(7)
}
