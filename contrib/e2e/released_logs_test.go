package e2e

import (
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/metacircular/mcp/contrib/lab"
	"github.com/metacircular/mcp/subjects"
)

func TestLogsAndDashboardBesideTheFirstRelease(t *testing.T) {
	t.Parallel()
	l := lab.Local(t)
	c := l.Cluster(l.Machine("hub"))
	rift := c.Join(l.Machine("rift"), lab.NodeOptions{Version: lab.Released})
	c.Deploy(service("notes", process(t, "web", "one"))).OK()
	c.Run("logs", "notes", "--grep", "one").Fails(1, "log-filters", "mcp node upgrade rift")

	rift.Stop()
	rift.Version = lab.NodeOptions{}.Version
	rift.Start()
	lab.Await(t, func() error { return c.Run("logs", "notes", "--grep", "one").Err() })
	c.Deploy(service("notes", process(t, "web", "two"))).OK()
	lab.Equal(t, "the log of an instance of the first release", c.Must("logs", "notes", "--revision", "1", "--grep", "starting"), "starting one")

	c.Master.Stop()
	c.Master.Version = lab.Released
	c.Master.Start()
	c.AwaitNode("rift", subjects.NodeHealthy)
	c.Run("logs", "notes", "--revision", "1").Fails(1, "log-filters", "the master lacks")
	follower := l.Outside.StartCommand("logs", c.Command("logs", "notes", "-f"))
	follower.Await("starting one", "starting two")
	tab := lab.Chromium(t)
	_, link := dashboard(c, l.Outside)
	tab.Do(chromedp.Navigate(link))
	tab.Await(".verdict", "Nothing is wrong")
	visit(tab, "services/notes")
	tab.Await("main", "starting two", "deploy.succeeded")
	c.Must("undeploy", "notes")
	lab.Equal(t, "the follower's exit", follower.Wait(), 0)
}
