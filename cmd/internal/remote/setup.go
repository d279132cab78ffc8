package remote

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/cmd/internal/client"
	"github.com/metacircular/mcp/cmd/internal/config"
	"github.com/metacircular/mcp/cmd/internal/program"
	"github.com/metacircular/mcp/subjects"
)

const (
	// nodeTimeout is how long a node that was started gets to become healthy.
	nodeTimeout = 3 * time.Minute
	nodePoll    = time.Second
)

// errChecks ends a command whose checks did not all pass.
var errChecks = errors.New("nothing was changed, since a check failed")

// A Setup is one run of a command that works on machines.
type Setup struct {
	// Packages are those that the user named. With none, they are looked for.
	Packages []Package
	Ask      PasswordPrompt
	// Report takes each step as it ends, and Progress what is about to take a while.
	Report   func(subjects.Step)
	Progress func(text string)
}

// A machine is a host that has been looked at.
type machine struct {
	*Host
	Facts
	// pkg is what to install. It has no path if the machine has all that it needs.
	pkg  Package
	more []string
}

// OpenPackages reads the files that the user named, which must be of this program's version.
func OpenPackages(paths []string) (all []Package, err error) {
	for _, path := range paths {
		p, err := OpenPackage(path)
		if err != nil {
			return nil, program.Usagef("--package: %v", err)
		}
		if program.HasRelease() && !IsRelease(p.Version, program.Version()) {
			return nil, program.Usagef("--package: %s is version %s, and this mcp is %s; use the mcp that was built with it",
				path, p.Version, program.Version())
		}
		all = append(all, p)
	}
	return all, nil
}

// examine connects to a machine, and makes the checks that all commands share. The caller closes it.
func (s Setup) examine(ctx context.Context, target string, needs Needs) (*machine, []subjects.Step, error) {
	host, err := Connect(ctx, target, s.Ask)
	if err != nil {
		s.Report(failed("ssh", ""))
		return nil, nil, fmt.Errorf("%w; nothing was changed", err)
	}
	facts, err := host.Survey(ctx)
	if err != nil {
		host.Close()
		return nil, nil, fmt.Errorf("look at %s: %w; nothing was changed", target, err)
	}
	m := &machine{Host: host, Facts: facts, more: MissingEngine(facts, needs.Runtime)}
	checks := append([]subjects.Step{ok("ssh", "%s, as root", target)}, Check(facts, needs)...)
	return m, append(checks, s.choosePackage(ctx, m)), nil
}

func (s Setup) choosePackage(ctx context.Context, m *machine) subjects.Step {
	p, err := s.packageFor(m.Arch)
	current := m.Package != "" && (m.Package == p.Version || err != nil && IsRelease(m.Package, program.Version()))
	switch {
	case current && len(m.more) == 0:
		return ok("package", "it has %s", m.Package)
	case err != nil:
		return failed("package", "%v", err)
	case m.Package != "" && m.IsNewer(ctx, m.Package, p.Version):
		return failed("package", "it has %s, which is newer than %s; use the mcp of that version", m.Package, p.Version)
	}
	m.pkg = p
	return ok("package", "%s", p.Path)
}

func (s Setup) packageFor(arch string) (Package, error) {
	if i := slices.IndexFunc(s.Packages, func(p Package) bool { return p.Arch == arch }); i >= 0 {
		return s.Packages[i], nil
	}
	if len(s.Packages) > 0 {
		return Package{}, fmt.Errorf("%s is for %s, and the machine is %s", s.Packages[0].Path, s.Packages[0].Arch, arch)
	}
	self, err := os.Executable()
	if err != nil {
		return Package{}, err
	}
	return FindPackage(self, program.Version(), arch)
}

// conclude reports the checks, and returns an error if one failed.
func (s Setup) conclude(ctx context.Context, checks []subjects.Step) error {
	if ctx.Err() != nil {
		return errors.New("interrupted; nothing was changed")
	}
	for _, check := range checks {
		s.Report(check)
	}
	if AnyFailed(checks) {
		return errChecks
	}
	return nil
}

// A change does one step, and returns what there is to say of it.
type change struct {
	name string
	do   func() (subjects.Step, error)
}

// carryOut does changes in order, up to the first that fails.
func (s Setup) carryOut(changes ...change) error {
	for _, c := range changes {
		step, err := c.do()
		if err != nil {
			s.Report(failed(c.name, ""))
			return fmt.Errorf("%s: %v\nWhat was done stays; run the same command again to go on from there", c.name, err)
		}
		step.Name = c.name
		s.Report(step)
	}
	return nil
}

func done(format string, args ...any) subjects.Step { return ok("", format, args...) }

func skipped(format string, args ...any) subjects.Step {
	return subjects.Step{Status: subjects.StepSkipped, Detail: fmt.Sprintf(format, args...)}
}

func (s Setup) install(ctx context.Context, m *machine) (subjects.Step, error) {
	if m.pkg.Path == "" {
		return skipped("it has this version"), nil
	}
	s.Progress(fmt.Sprintf("installing mcp and what it needs on %s, which can take some minutes; "+
		"apt writes its progress to /var/log/mcp-install.log there", m.Target))
	return done("mcp %s", m.pkg.Version), m.Install(ctx, m.pkg, m.more)
}

// await calls condition until it returns nil, and returns its last error if that takes too long.
func await(ctx context.Context, condition func() error) error {
	for deadline := time.Now().Add(nodeTimeout); ; {
		err := condition()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		if !bus.Sleep(ctx, nodePoll) {
			return errInterrupted
		}
	}
}

// withMaster connects for one use, since a master restarts when its package is installed.
func withMaster[T any](ctx context.Context, p *config.Profile, use func(*client.Client) (T, error)) (none T, err error) {
	c, err := client.Dial(ctx, p)
	if err != nil {
		return none, err
	}
	defer c.Close()
	return use(c)
}

func list[T any](
	ctx context.Context, p *config.Profile, call subjects.Call[subjects.PageRequest, subjects.Page[T]],
) ([]T, error) {
	return withMaster(ctx, p, func(c *client.Client) ([]T, error) { return client.List(ctx, c, call) })
}

func call[Req, Rep any](ctx context.Context, p *config.Profile, call subjects.Call[Req, Rep], req Req) (Rep, error) {
	return withMaster(ctx, p, func(c *client.Client) (Rep, error) { return client.Call(ctx, c, call, req) })
}

// isCluster reports whether a root, in PEM, is that of a profile's cluster.
func isCluster(p *config.Profile, root string) bool {
	_, own, err := client.Identity(p)
	if err != nil {
		return false
	}
	other, err := bus.ParseCertificate([]byte(root))
	return err == nil && own.Equal(other)
}
