// Command share writes the manual pages and shell completions into a folder. It is a
// program of its own so that the others need not carry the generator.
package main

import (
	"errors"
	"log"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"

	"github.com/metacircular/mcp/cmd/internal/agentcmd"
	"github.com/metacircular/mcp/cmd/internal/cli"
	"github.com/metacircular/mcp/cmd/internal/mastercmd"
)

func main() {
	folder := func(path string) string {
		path = filepath.Join(os.Args[1], path)
		if err := os.MkdirAll(path, 0o755); err != nil {
			log.Fatal(err)
		}
		return path + "/"
	}
	// The daemons come last, since "mcp agent" and "mcp master" have pages of the same names.
	for _, root := range []*cobra.Command{cli.Root(), mastercmd.Root(), agentcmd.Root()} {
		name := root.Name()
		root.DisableAutoGenTag = true
		if err := errors.Join(
			doc.GenManTree(root, &doc.GenManHeader{Source: "mcp", Manual: "mcp"}, folder("man/man1")),
			root.GenBashCompletionFileV2(folder("bash-completion/completions")+name, true),
			root.GenZshCompletionFile(folder("zsh/vendor-completions")+"_"+name),
			root.GenFishCompletionFile(folder("fish/vendor_completions.d")+name+".fish", true)); err != nil {
			log.Fatal(err)
		}
	}
}
