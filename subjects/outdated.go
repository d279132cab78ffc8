package subjects

import "time"

var (
	// OutdatedCheck asks the registries about the images of a service, or with none named of every deployed one.
	OutdatedCheck = Call[ServiceRequest, Empty]{Scope: ScopeAPI, Verb: "outdated.check"}
	// OutdatedList lists what the last checks have found, for the images that still run.
	OutdatedList = Call[PageRequest, Page[ImageStatus]]{Scope: ScopeAPI, Verb: "outdated.list", ReadOnly: true}

	// ImageCheck has a node ask a registry what a name means now. It fetches nothing.
	ImageCheck = Call[ImageQuery, ImageNews]{Scope: ScopeNode, Verb: "image.check"}
)

// An ImageQuery names an image, and what that name meant when it was deployed.
type ImageQuery struct {
	Image  string `json:"image"`
	Pinned Image  `json:"pinned"`
	// Versions asks for newer tags too.
	Versions bool `json:"versions,omitempty"`
}

// ImageNews says how an image is out of date. It stands beside the error of a check that failed half way.
type ImageNews struct {
	// Moved is the digest that the tag has now, if that is another. For an image that no registry has, it is the id.
	Moved string `json:"moved,omitempty"`
	// Newer has the highest tag of the same pattern and major version, and then the highest of all, as far as they are newer.
	Newer []string `json:"newer,omitempty"`
}

// An ImageStatus is a row of `mcp outdated`.
type ImageStatus struct {
	Service   string `json:"service"`
	Component string `json:"component"`
	Image     string `json:"image"`
	// Running is the start of the digest that is deployed.
	Running string `json:"running"`
	ImageNews
	Checked time.Time `json:"checked"`
	// Auto is the service's schedule of updates, and Held why those leave the moved tag alone.
	Auto string `json:"auto,omitempty"`
	Held string `json:"held,omitempty"`
	// Problem is why the check is not complete.
	Problem string `json:"problem,omitempty"`
}

// IsCurrent reports whether the check was complete, and found nothing newer.
func (s ImageStatus) IsCurrent() bool { return s.Moved == "" && len(s.Newer) == 0 && s.Problem == "" }
