package spec

import (
	"maps"
	"net/netip"
	"path"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"

	_ "crypto/sha256" // reference accepts only digests whose hash is linked in

	"github.com/distribution/reference"
)

// minMemory is the lowest limit that the engines accept.
const minMemory = 6 << 20

var (
	argument   = regexp.MustCompile(`^[^\x00]*$`)
	token      = regexp.MustCompile(`^[^\s\x00]+$`)
	capability = regexp.MustCompile(`^[A-Za-z_]+$`)
	tmpfs      = regexp.MustCompile(`^/[^:\x00]+(:[^\x00]+)?$`)
	user       = regexp.MustCompile(`^([\w.-]+(:[\w.-]+)?)?$`)
)

// processKeys are the keys that mean something without a container.
var processKeys = []string{"name", "exec", "cmd", "env", "secrets", "volumes", "restart", "working_dir", "stop_timeout",
	"health", "routes", "files", "-", "once", "schedule", "timezone", "timeout"}

func (c Component) validate(v checker, taken *claims) {
	v.name("name", c.Name)
	v.each("exec", c.Exec, argument, "free of NUL characters")
	v.each("cmd", c.Cmd, argument, "free of NUL characters")
	v.environment(c.Env, c.Secrets)
	v.oneOf("restart", c.Restart, RestartUnlessStopped, RestartAlways, RestartOnFailure, RestartNo)
	v.failIf(c.WorkingDir != "" && !path.IsAbs(c.WorkingDir), "working_dir", "must be an absolute path")
	if c.IsProcess() {
		c.validateProcess(v)
	} else {
		c.validateContainer(v)
		c.validateKernel(v)
	}
	c.validateVolumes(v)
	c.validateHealth(v)
	c.validateJob(v)
	if len(c.Routes) > maxRoutes || len(c.Ports) > maxPorts {
		v.failIf(true, "routes", "a component can have %d routes and %d ports at most", maxRoutes, maxPorts)
		return
	}
	c.validatePorts(v, taken)
	c.validateRoutes(v, taken)
}

func (c Component) validateProcess(v checker) {
	v.failIf(c.Exec[0] == "", "exec", "must start with the program to run")
	v.failIf(c.WorkingDir != "" && len(c.Volumes)+len(c.Files) > 0, "working_dir",
		"a process finds its volumes and files in the working directory that mcp makes, so it cannot have both")
	for field, value := range reflect.ValueOf(c).Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("toml"), ",")
		isList := value.Kind() == reflect.Slice || value.Kind() == reflect.Map
		set := !value.IsZero() && (!isList || value.Len() > 0)
		v.failIf(set && !slices.Contains(processKeys, key), key, "is for containers, and exec makes this component a plain process")
	}
}

func (c Component) validateContainer(v checker) {
	if c.Image == "" {
		v.failIf(true, "image", `is required, or exec = ["/path/to/program"] for a plain process`)
	} else if _, err := reference.ParseNormalizedNamed(c.Image); err != nil {
		v.failIf(true, "image", "%.200q is not an image name: %.200v", c.Image, err)
	}
	v.failIf(!user.MatchString(c.User), "user", "%q is not USER or USER:GROUP", c.User)
	_, sharesNetwork := c.NetworkOwner()
	v.failIf(c.Network != "" && !sharesNetwork && !engineName.MatchString(c.Network), "network",
		`%q is not a network's name, "host", "none" or "component:NAME"`, c.Network)
	v.failIf(c.Hostname != "" && (!engineName.MatchString(c.Hostname) || len(c.Hostname) > 63), "hostname",
		"%.70q is not a hostname: use up to 63 letters, digits, '_', '.' and '-'", c.Hostname)
	for i, text := range c.DNS {
		_, err := netip.ParseAddr(text)
		v.failIf(err != nil, index("dns", i), "%.70q is not an IP address", text)
	}
	for name := range c.Labels {
		v.failIf(!token.MatchString(name), "labels", "%.70q is not a label's name", name)
		v.failIf(strings.HasPrefix(name, "mcp."), "labels", "%.70q: the labels that start with mcp. are mcp's own", name)
	}
	v.failIf(c.Memory != 0 && c.Memory < minMemory, "memory",
		`%v bytes is under the engines' minimum of 6MiB; give a unit, as in "256MiB"`, int64(c.Memory))
	v.failIf(c.CPUs != 0 && !(c.CPUs >= 0.01 && c.CPUs <= 4096), "cpus", "must be a number of cores from 0.01 to 4096")
	v.failIf(c.Build.Context == "" && !reflect.ValueOf(c.Build).IsZero(), "build.context", `is required; write "." for the definition's folder`)
	v.each("entrypoint", c.Entrypoint, argument, "free of NUL characters")
	v.each("group_add", c.GroupAdd, token, "a group")
	v.each("cap_add", c.CapAdd, capability, "a capability, such as NET_ADMIN")
	v.each("cap_drop", c.CapDrop, capability, "a capability, such as ALL")
	v.each("security_opt", c.SecurityOpt, token, "a security option, such as no-new-privileges")
	v.each("tmpfs", c.Tmpfs, tmpfs, `an absolute path with optional options, such as "/tmp:size=64m"`)
	for i, text := range c.Devices {
		_, err := parseDevice(text)
		v.check(index("devices", i), err)
	}
	for i, text := range c.ExtraHosts {
		name, ip := SplitExtraHost(text)
		_, err := netip.ParseAddr(ip)
		v.failIf(!token.MatchString(name) || err != nil && ip != "host-gateway", index("extra_hosts", i),
			"%q is not HOSTNAME:IP", text)
	}
}

var (
	sysctl = regexp.MustCompile(`^\w+([./][\w-]+)+$`)
	signal = regexp.MustCompile(`^(SIG(HUP|INT|QUIT|ABRT|KILL|USR1|USR2|ALRM|TERM|CONT|STOP|TSTP|WINCH|PWR|RTMIN(\+\d\d?)?|RTMAX(-\d\d?)?)|[1-9]|[1-5]\d|6[0-4])$`)

	limitNames = []string{"core", "cpu", "data", "fsize", "locks", "memlock", "msgqueue", "nice", "nofile", "nproc", "rss", "rtprio",
		"rttime", "sigpending", "stack"}
)

// validateKernel checks the keys that are passed on to the kernel.
func (c Component) validateKernel(v checker) {
	if !strings.HasPrefix(c.PID, ComponentPrefix) {
		v.oneOf("pid", c.PID, "host", ComponentPrefix+"NAME")
	}
	if !strings.HasPrefix(c.IPC, ComponentPrefix) {
		v.oneOf("ipc", c.IPC, "host", "private", "shareable", "none", ComponentPrefix+"NAME")
	}
	v.failIf(c.StopSignal != "" && !signal.MatchString(c.StopSignal), "stop_signal", `%.40q is not a signal, such as "SIGINT"`, c.StopSignal)
	for _, name := range slices.Sorted(maps.Keys(c.Sysctls)) {
		v.failIf(!sysctl.MatchString(name) || c.Sysctls[name] == "", "sysctls",
			`%.70q is not a setting with a value, such as "net.core.somaxconn" = "1024"`, name)
	}
	for _, name := range slices.Sorted(maps.Keys(c.Ulimits)) {
		v.failIf(strings.Contains(name, "."), "ulimits", "%.40q: a limit is a number, or has both soft and hard", name)
		v.oneOf("ulimits", name, limitNames...)
		_, _, err := ParseLimit(c.Ulimits[name])
		v.check("ulimits."+name, err)
	}
}

// normalSignal writes "int" as "SIGINT".
func normalSignal(name string) string {
	name = strings.ToUpper(strings.TrimSpace(name))
	if name == "" || name[0] <= '9' {
		return name
	}
	return "SIG" + strings.TrimPrefix(name, "SIG")
}

// SplitExtraHost splits an element of extra_hosts, which Compose lets users
// write with ':' or '='.
func SplitExtraHost(text string) (name, ip string) {
	i := strings.IndexAny(text, ":=")
	if i < 0 {
		return text, ""
	}
	return text[:i], strings.Trim(text[i+1:], "[]")
}

// validateVolumes checks the files too, since they are mounted beside the volumes.
func (c Component) validateVolumes(v checker) {
	targets := map[string]bool{}
	checkTarget := func(key, target string) {
		relative := strings.TrimPrefix(target, "/")
		v.failIf(targets[relative], key, "%s is mounted twice", target)
		targets[relative] = true
		if c.IsProcess() {
			v.failIf(!filepath.IsLocal(relative), key, "the target must be inside the working directory")
		} else {
			v.failIf(!path.IsAbs(target), key, "the target %q must be an absolute path in the container", target)
		}
	}
	for i, text := range c.Volumes {
		key := index("volumes", i)
		m, err := parseMount(text)
		if err != nil {
			v.check(key, err)
			continue
		}
		v.failIf(strings.ContainsRune(text, 0), key, "has a NUL character")
		checkTarget(key, m.Target)
		v.failIf(c.IsProcess() && len(m.Options) > 0, key, "a plain process cannot be held to mount options")
	}
	for i, text := range c.Files {
		f, err := parseFile(text)
		v.check(index("files", i), err)
		if err == nil && f.Copied {
			_, found := c.VolumeAt(f.Target)
			v.failIf(!found || c.IsProcess(), index("files", i), "copy needs a container that has a writable volume at %s", f.Target)
		} else if err == nil {
			checkTarget(index("files", i), f.Target)
		}
	}
	for target := range targets {
		for dir := path.Dir(target); c.IsProcess() && dir != "." && dir != "/"; dir = path.Dir(dir) {
			v.failIf(targets[dir], "volumes", "a plain process cannot have the volume %s inside the volume %s", target, dir)
		}
	}
}

func (c Component) validateHealth(v checker) {
	h := c.Health
	kinds := 0
	for _, set := range []bool{h.Path != "", h.TCP != 0, len(h.Cmd) > 0, h.Disable} {
		if set {
			kinds++
		}
	}
	v.failIf(kinds > 1, "health", "give only one of path, tcp and cmd, or else disable")
	v.each("health.cmd", h.Cmd, argument, "free of NUL characters")
	v.failIf(h.Retries < 0 || h.Retries > 1000, "health.retries", "must be from 1 to 1000")
	if h.Path != "" {
		v.failIf(h.Path[0] != '/' || !token.MatchString(h.Path), "health.path", `%q is not a URL path, such as "/healthz"`, h.Path)
		v.failIf(h.Port == 0 && len(c.TCPRoutes()) == 0, "health.path",
			"the component has no route, so say where it listens with health.port")
	}
	if h.Port != 0 {
		v.check("health.port", CheckPort(h.Port))
		v.failIf(h.Path == "", "health.port", "goes with path; to check only the port, write tcp = %d", h.Port)
	}
	if h.TCP != 0 {
		v.check("health.tcp", CheckPort(h.TCP))
	}
	v.failIf(c.Network == NetworkNone && (h.Path != "" || h.TCP != 0), "health",
		`with network = "none", only cmd can check the instance`)
}
