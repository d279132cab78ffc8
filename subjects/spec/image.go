package spec

import (
	"fmt"
	"strings"
)

// Version returns what `mcp ps` shows of the image: its tag, or the start of its digest.
func (c Component) Version() string {
	name, digest, _ := strings.Cut(c.Image, "@")
	_, tag, tagged := strings.Cut(name[strings.LastIndex(name, "/")+1:], ":")
	switch {
	case c.IsProcess():
		return ""
	case tagged:
		return tag
	case digest != "":
		return fmt.Sprintf("%.19s", digest)
	}
	return "latest"
}

// FollowsTag reports whether a deploy can find other content under the name of the component's image.
func (c Component) FollowsTag() bool { return !c.IsProcess() && !strings.Contains(c.Image, "@") }
