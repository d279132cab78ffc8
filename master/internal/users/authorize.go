package users

import (
	"cmp"
	"slices"
	"strings"

	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// Authorize refuses a call that a user may not make. What a deployer's definition may ask for is checked in its service's turn.
func (u *Users) Authorize(name, verb string, readOnly bool, req any) error {
	user, ok := u.State.Users.Get(name)
	switch {
	case !ok || user.Expired():
		return subjects.Errorf(subjects.CodeDenied, "there is no user %s", name)
	case user.Role == subjects.RoleAdmin || readOnly:
		return nil
	case user.Role != subjects.RoleDeployer:
		return subjects.Errorf(subjects.CodeDenied, "%s is a %s, who can read status and events; this needs an admin", name, user.Role)
	case verb == subjects.ImageMissing.Verb || verb == subjects.LayerPut.Verb: // layers are known by their content
		return nil
	case verb == subjects.SealKey.Verb: // for the secrets that a deploy brings
		return nil
	}
	switch service, open := serviceOf(req); {
	case !open:
		return subjects.Errorf(subjects.CodeDenied, "%s is a deployer; this needs an admin", name)
	case verb == subjects.ImagePut.Verb && !slices.Contains(user.Services, service):
		return subjects.Errorf(subjects.CodeDenied,
			"%s may push only images called localhost/SERVICE or localhost/SERVICE/NAME, for %s", name, strings.Join(user.Services, ", "))
	case !slices.Contains(user.Services, service):
		return subjects.Errorf(subjects.CodeDenied, "%s is a deployer of %s, and not of %.70s", name,
			strings.Join(user.Services, ", "), service)
	case startsAfresh(req):
		return subjects.Errorf(subjects.CodeDenied, "%s is a deployer; doing without data needs an admin", name)
	case !slices.Contains(deployerVerbs, verb):
		return subjects.Errorf(subjects.CodeDenied, "%s is a deployer; %s needs an admin", name, verb)
	}
	return nil
}

var deployerVerbs = []string{
	subjects.Deploy.Verb, subjects.PlanDeploy.Verb, subjects.Undeploy.Verb, subjects.Start.Verb,
	subjects.Stop.Verb, subjects.Restart.Verb, subjects.Rollback.Verb, subjects.Show.Verb,
	subjects.ShowRevision.Verb, subjects.Logs.Verb, subjects.SnapshotCreate.Verb, subjects.ImagePut.Verb,
	subjects.FilesMissing.Verb, subjects.FilesPut.Verb, subjects.Maintain.Verb, subjects.OutdatedCheck.Verb,
}

func serviceOf(req any) (service string, open bool) {
	switch req := req.(type) {
	case subjects.DeployRequest:
		return cmp.Or(req.Definition, new(spec.Service)).Name, true
	case subjects.ServiceRequest:
		return req.Service, true
	case subjects.ComponentRequest:
		return req.Service, true
	case subjects.MaintenanceRequest:
		return req.Service, true
	case subjects.RevisionRequest:
		return req.Service, true
	case subjects.LogsRequest:
		return req.Service, true
	case subjects.FileDigests:
		return req.Service, true
	case subjects.FilesPart:
		return req.Service, true
	case subjects.PushedImage:
		name, _ := spec.FullImage(req.Name)
		if rest, local := strings.CutPrefix(name, "localhost/"); local {
			service = rest[:max(strings.IndexAny(rest, "/:"), 0)]
		}
		return service, true
	}
	return "", false
}

func startsAfresh(req any) bool {
	switch req := req.(type) {
	case subjects.DeployRequest:
		return req.Fresh
	case subjects.ComponentRequest:
		return req.Fresh
	}
	return false
}
