// Package spec parses and validates service definitions. A Service that Parse
// returns, or that passes Check, is in canonical form: two files that mean the
// same give equal values, and every name in it is safe in a subject, key or path.
package spec

import (
	"cmp"
	"slices"
	"time"
)

// A Service is what one TOML file defines.
type Service struct {
	Name     string   `toml:"name" json:"name"`
	Tier     string   `toml:"tier,omitempty" json:"tier,omitempty"`
	Node     string   `toml:"node,omitempty" json:"node,omitempty"`
	Active   *bool    `toml:"active,omitempty" json:"active,omitempty"`
	Comment  string   `toml:"comment,omitempty" json:"comment,omitempty"`
	Replicas *int     `toml:"replicas,omitempty" json:"replicas,omitempty"`
	Path     string   `toml:"path,omitempty" json:"path,omitempty"`
	Env      []string `toml:"env,omitempty" json:"env,omitempty"`
	Secrets  []string `toml:"secrets,omitempty" json:"secrets,omitempty"`
	// AvoidEdges keeps the service's Exposures off an edge, unless Node names it.
	AvoidEdges bool `toml:"avoid_edges,omitempty" json:"avoid_edges,omitempty"`
	// Vars are replaced in the file's text values. Parse clears them once it has done that.
	Vars       map[string]string `toml:"vars,omitempty" json:"-"`
	Build      Build             `toml:"build,omitempty" json:"build,omitzero"`
	Snapshot   Snapshot          `toml:"snapshot,omitempty" json:"snapshot,omitzero"`
	Update     Update            `toml:"update,omitempty" json:"update,omitzero"`
	Components []Component       `toml:"components" json:"components"`
}

// Build says how a service's images are made.
type Build struct {
	// Images maps the repository name of a component's image to its Dockerfile.
	Images map[string]string `toml:"images,omitempty" json:"images,omitempty"`
	// UsesMCDSL is an older key. Parse clears it, with a notice.
	UsesMCDSL *bool `toml:"uses_mcdsl,omitempty" json:"-" older:"true"`
}

// Snapshot says how a service's data is copied.
type Snapshot struct {
	Method    string   `toml:"method,omitempty" json:"method,omitempty"`
	Component string   `toml:"component,omitempty" json:"component,omitempty"`
	Volumes   []string `toml:"volumes,omitempty" json:"volumes,omitempty"`
	Excludes  []string `toml:"excludes,omitempty" json:"excludes,omitempty"`
	Interval  Duration `toml:"interval,omitempty" json:"interval,omitempty"`
	Retain    int      `toml:"retain,omitempty" json:"retain,omitempty"`
	Timeout   Duration `toml:"timeout,omitempty" json:"timeout,omitempty"`
	Restore   string   `toml:"restore,omitempty" json:"restore,omitempty"`
	// Repository names one to which the node sends its snapshots, in place of the master.
	Repository string `toml:"repository,omitempty" json:"repository,omitempty"`
	Schedule   string `toml:"schedule,omitempty" json:"schedule,omitempty"`
	Keep       Keep   `toml:"keep,inline,omitempty" json:"keep,omitzero"`
	// Exclude is the older spelling. Parse moves it to Excludes.
	Exclude []string `toml:"exclude,omitempty" json:"-" older:"true"`
}

// Keep says which snapshots stay: the last few, and the last of each of so many periods that have one.
type Keep struct {
	Last    int `toml:"last,omitempty" json:"last,omitempty"`
	Hourly  int `toml:"hourly,omitempty" json:"hourly,omitempty"`
	Daily   int `toml:"daily,omitempty" json:"daily,omitempty"`
	Weekly  int `toml:"weekly,omitempty" json:"weekly,omitempty"`
	Monthly int `toml:"monthly,omitempty" json:"monthly,omitempty"`
	Yearly  int `toml:"yearly,omitempty" json:"yearly,omitempty"`
}

// Update says when moved tags are deployed unasked, and what a failed deploy leaves running.
type Update struct {
	// Auto is a schedule.
	Auto      string `toml:"auto,omitempty" json:"auto,omitempty"`
	OnFailure string `toml:"on_failure,omitempty" json:"on_failure,omitempty"`
}

// A Component is one container or process of a service.
type Component struct {
	Name        string   `toml:"name" json:"name"`
	Image       string   `toml:"image,omitempty" json:"image,omitempty"`
	Exec        []string `toml:"exec,omitempty" json:"exec,omitempty"`
	Entrypoint  []string `toml:"entrypoint,omitempty" json:"entrypoint,omitempty"`
	Cmd         []string `toml:"cmd,omitempty" json:"cmd,omitempty"`
	Env         []string `toml:"env,omitempty" json:"env,omitempty"`
	Secrets     []string `toml:"secrets,omitempty" json:"secrets,omitempty"`
	Volumes     []string `toml:"volumes,omitempty" json:"volumes,omitempty"`
	Ports       []string `toml:"ports,omitempty" json:"ports,omitempty"`
	User        string   `toml:"user,omitempty" json:"user,omitempty"`
	Network     string   `toml:"network,omitempty" json:"network,omitempty"`
	Restart     string   `toml:"restart,omitempty" json:"restart,omitempty"`
	Memory      Size     `toml:"memory,omitempty" json:"memory,omitempty"`
	CPUs        float64  `toml:"cpus,omitempty" json:"cpus,omitempty"`
	WorkingDir  string   `toml:"working_dir,omitempty" json:"working_dir,omitempty"`
	Devices     []string `toml:"devices,omitempty" json:"devices,omitempty"`
	GroupAdd    []string `toml:"group_add,omitempty" json:"group_add,omitempty"`
	CapAdd      []string `toml:"cap_add,omitempty" json:"cap_add,omitempty"`
	CapDrop     []string `toml:"cap_drop,omitempty" json:"cap_drop,omitempty"`
	SecurityOpt []string `toml:"security_opt,omitempty" json:"security_opt,omitempty"`
	ReadOnly    bool     `toml:"read_only,omitempty" json:"read_only,omitempty"`
	Tmpfs       []string `toml:"tmpfs,omitempty" json:"tmpfs,omitempty"`
	ShmSize     Size     `toml:"shm_size,omitempty" json:"shm_size,omitempty"`
	ExtraHosts  []string `toml:"extra_hosts,omitempty" json:"extra_hosts,omitempty"`
	TTY         bool     `toml:"tty,omitempty" json:"tty,omitempty"`
	StdinOpen   bool     `toml:"stdin_open,omitempty" json:"stdin_open,omitempty"`
	StopTimeout Duration `toml:"stop_timeout,omitempty" json:"stop_timeout,omitempty"`

	Hostname   string   `toml:"hostname,omitempty" json:"hostname,omitempty"`
	Aliases    []string `toml:"aliases,omitempty" json:"aliases,omitempty"`
	Privileged bool     `toml:"privileged,omitempty" json:"privileged,omitempty"`
	Sysctls    Settings `toml:"sysctls,inline,omitempty" json:"sysctls,omitempty"`
	Ulimits    Settings `toml:"ulimits,inline,omitempty" json:"ulimits,omitempty"`
	Init       bool     `toml:"init,omitempty" json:"init,omitempty"`
	PID        string   `toml:"pid,omitempty" json:"pid,omitempty"`
	IPC        string   `toml:"ipc,omitempty" json:"ipc,omitempty"`
	DNS        []string `toml:"dns,omitempty" json:"dns,omitempty"`
	Labels     Settings `toml:"labels,inline,omitempty" json:"labels,omitempty"`
	StopSignal string   `toml:"stop_signal,omitempty" json:"stop_signal,omitempty"`

	Files []string `toml:"files,omitempty" json:"files,omitempty"`
	// Contents has the digest of what the source of each of Files held, by its target. Whoever reads the files sets it.
	Contents map[string]string `toml:"-" json:"contents,omitempty"`

	// Like names the component whose keys this one takes. Parse and Check copy them, and clear it.
	Like     string   `toml:"like,omitempty" json:"like,omitempty"`
	Once     bool     `toml:"once,omitempty" json:"once,omitempty"`
	Schedule string   `toml:"schedule,omitempty" json:"schedule,omitempty"`
	Timezone string   `toml:"timezone,omitempty" json:"timezone,omitempty"`
	Timeout  Duration `toml:"timeout,omitempty" json:"timeout,omitempty"`

	// Build is for the machine that deploys, which leaves it out of what it sends.
	Build ImageBuild `toml:"build,omitempty" json:"build,omitzero"`

	Health Health  `toml:"health,omitempty" json:"health,omitzero"`
	Routes []Route `toml:"routes,omitempty" json:"routes,omitempty"`
}

// An ImageBuild says how a component's image is made.
type ImageBuild struct {
	// Context is a folder, relative to the definition's, or a URL. Dockerfile is relative to it.
	Context    string `toml:"context,omitempty" json:"context,omitempty"`
	Dockerfile string `toml:"dockerfile,omitempty" json:"dockerfile,omitempty"`
	Target     string `toml:"target,omitempty" json:"target,omitempty"`
	Platform   string `toml:"platform,omitempty" json:"platform,omitempty"`
	// Args are NAME=value, or NAME for the value in the environment.
	Args []string `toml:"args,omitempty" json:"args,omitempty"`
}

// Health says how to tell that an instance answers: by Path, TCP or Cmd.
type Health struct {
	Path         string   `toml:"path,omitempty" json:"path,omitempty"`
	Port         int      `toml:"port,omitempty" json:"port,omitempty"`
	TCP          int      `toml:"tcp,omitempty" json:"tcp,omitempty"`
	Cmd          []string `toml:"cmd,omitempty" json:"cmd,omitempty"`
	Interval     Duration `toml:"interval,omitempty" json:"interval,omitempty"`
	Timeout      Duration `toml:"timeout,omitempty" json:"timeout,omitempty"`
	StartTimeout Duration `toml:"start_timeout,omitempty" json:"start_timeout,omitempty"`
	StartPeriod  Duration `toml:"start_period,omitempty" json:"start_period,omitempty"`
	Retries      int      `toml:"retries,omitempty" json:"retries,omitempty"`
	// Disable leaves the image's own check out.
	Disable bool `toml:"disable,omitempty" json:"disable,omitempty"`
}

// A Route is a hostname and port on a node's proxy, or a path of that.
type Route struct {
	Name          string   `toml:"name,omitempty" json:"name,omitempty"`
	Port          int      `toml:"port,omitempty" json:"port,omitempty"`
	Mode          string   `toml:"mode,omitempty" json:"mode,omitempty"`
	Hostname      string   `toml:"hostname,omitempty" json:"hostname,omitempty"`
	Path          string   `toml:"path,omitempty" json:"path,omitempty"`
	Public        bool     `toml:"public,omitempty" json:"public,omitempty"`
	RedirectFrom  []string `toml:"redirect_from,omitempty" json:"redirect_from,omitempty"`
	ContainerPort int      `toml:"container_port,omitempty" json:"container_port,omitempty"`
	Protocol      string   `toml:"protocol,omitempty" json:"protocol,omitempty"`
	ProxyProtocol bool     `toml:"proxy_protocol,omitempty" json:"proxy_protocol,omitempty"`
	AccessLog     bool     `toml:"access_log,omitempty" json:"access_log,omitempty"`
	// From lists the services that may call it by its internal name. With none, every service and the node's LAN may.
	From []string `toml:"from,omitempty" json:"from,omitempty"`
	Rules
}

// The values of the keys that take one of a few words.
const (
	TierWorker = "worker"
	TierCore   = "core"

	ModeL7  = "l7"
	ModeL4  = "l4"
	ModeTCP = "tcp"
	ModeUDP = "udp"

	// EveryService, in from, lets in all services and nobody else.
	EveryService = "*"

	ProtocolHTTP  = "http"
	ProtocolH2C   = "h2c"
	ProtocolHTTPS = "https"

	NetworkHost = "host"
	NetworkNone = "none"

	RestartUnlessStopped = "unless-stopped"
	RestartAlways        = "always"
	RestartOnFailure     = "on-failure"
	RestartNo            = "no"

	OnFailureRollback = "rollback"
	OnFailureKeep     = "keep"
)

// HTTPSPort is a route's default port, and where edges serve l7 routes.
const HTTPSPort = 443

const defaultStopTimeout = 10 * time.Second

// IsActive reports whether the file wants the service running.
func (s *Service) IsActive() bool { return s.Active == nil || *s.Active }

// ReplicaCount returns the number of nodes that the service runs on.
func (s *Service) ReplicaCount() int {
	if s.Replicas == nil {
		return 1
	}
	return *s.Replicas
}

// HasData reports whether the service has data, which is on one node. Replicas have none: each node's volumes are its own.
func (s *Service) HasData() bool {
	return s.ReplicaCount() == 1 && slices.ContainsFunc(s.Components, Component.HasData)
}

// Component returns the component with a name, or nil.
func (s *Service) Component(name string) *Component {
	if i := slices.IndexFunc(s.Components, func(c Component) bool { return c.Name == name }); i >= 0 {
		return &s.Components[i]
	}
	return nil
}

// Routes returns the routes of every component.
func (s *Service) Routes() []Route {
	var routes []Route
	for _, c := range s.Components {
		routes = append(routes, c.Routes...)
	}
	return routes
}

// IsProcess reports whether the component runs without a container.
func (c Component) IsProcess() bool { return len(c.Exec) > 0 }

// HasData reports whether the component has a named volume, or a writable one.
func (c Component) HasData() bool { return slices.ContainsFunc(c.Mounts(), Mount.IsData) }

// WritesData reports whether the component has a writable volume.
func (c Component) WritesData() bool {
	return slices.ContainsFunc(c.Mounts(), func(m Mount) bool { return !m.ReadOnly() })
}

// StopGrace returns the time between SIGTERM and SIGKILL.
func (c Component) StopGrace() time.Duration {
	return cmp.Or(time.Duration(c.StopTimeout), defaultStopTimeout)
}
