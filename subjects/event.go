package subjects

import "time"

// EventStream is the JetStream stream that stores every event.
const EventStream = "MCP_EVENTS"

// EventSubject returns the subject of one kind of event from a node or Master.
func EventSubject(source, kind string) string { return "mcp.event." + source + "." + kind }

// An Event is something that happened. Only its subject proves its source.
type Event struct {
	ID       string            `json:"id"`
	Time     time.Time         `json:"time"`
	Source   string            `json:"source"`
	Kind     string            `json:"kind"`
	Severity Severity          `json:"severity"`
	Message  string            `json:"message"`
	Service  string            `json:"service,omitempty"`
	Node     string            `json:"node,omitempty"`
	Actor    string            `json:"actor,omitempty"`
	Data     map[string]string `json:"data,omitempty"`
}

// Severity says whether an event needs attention.
type Severity string

// The severities.
const (
	SeverityInfo    Severity = "info"
	SeverityWarning Severity = "warning"
	SeverityError   Severity = "error"
)

// The kinds of the master's events.
const (
	EventNodeAdded    = "node.added"    // a join token was made
	EventNodeJoined   = "node.joined"   // the token was used
	EventNodeRemoved  = "node.removed"  // the node was cut off
	EventNodeUp       = "node.up"       // the node is healthy
	EventNodeDegraded = "node.degraded" // the agent answers, but its engine or disk does not, or a sync fails
	EventNodeDown     = "node.down"     // heartbeats stopped and a probe got no answer

	EventNodeCordoned   = "node.cordoned"   // it takes no new service
	EventNodeUncordoned = "node.uncordoned" // it takes them again
	EventMasterLeading  = "master.leading"  // one of three masters has taken over; data.member

	EventDeployStarted     = "deploy.started"     // a change to a service was recorded; data.action
	EventDeploySucceeded   = "deploy.succeeded"   // it is in effect; data.action, data.revision, data.nodes
	EventDeployFailed      = "deploy.failed"      // it is not, or not on the edges; data.action, data.revision, data.nodes
	EventServiceUndeployed = "service.undeployed" // its removal was recorded
	EventServiceStarted    = "service.started"    // an operator started it; data.component
	EventServiceStopped    = "service.stopped"    // an operator stopped it; data.component
	EventMaintenanceOn     = "maintenance.on"     // its routes serve a page in place of it
	EventMaintenanceOff    = "maintenance.off"    // they lead to it again
	EventServiceAdopted    = "service.adopted"    // what a node ran was recorded
	EventServicePurged     = "service.purged"     // its history and volumes were deleted
	EventServiceHeld       = "service.held"       // a node has an entry that the master did not make

	EventExecStarted     = "exec.started"     // an operator ran a command, with exec or run; data.program
	EventForwardStarted  = "forward.started"  // mcp forward connected, told once in ten minutes at most; data.port
	EventRouteAdded      = "route.added"      // a manual route was added; data.hostname
	EventRouteRemoved    = "route.removed"    // a manual route was removed; data.hostname
	EventUserAdded       = "user.added"       // an operator was added; data.user, data.role
	EventUserLoggedIn    = "user.login"       // a token was traded for credentials; data.user, data.role, data.issuer, data.subject
	EventDashboardLogin  = "dashboard.login"  // a browser signed in to the master's dashboard; data.user, data.role
	EventDashboardLogout = "dashboard.logout" // one or all of a user's signed out; data.user
	EventUserRemoved     = "user.removed"     // an operator was cut off; data.user

	EventSecretSet       = "secret.set"       // a secret has a new value; data.secret
	EventSecretUndone    = "secret.undone"    // a service failed with it, and the old one is back; data.secret
	EventSecretRemoved   = "secret.removed"   // it was deleted; data.secret
	EventImagePushed     = "image.pushed"     // the master has an image; data.image, data.id
	EventImageRemoved    = "image.removed"    // it has it no more; data.image
	EventImageOutdated   = "image.outdated"   // once for each: a tag has moved, or has a newer version; data.image, and data.digest or data.tag
	EventImageUnchecked  = "image.unchecked"  // its registry could not be asked, told once until that works again; data.image
	EventUpdateFailed    = "update.failed"    // an automatic update did not go through; data.snapshot if one was taken
	EventSnapshotTaken   = "snapshot.taken"   // there is a new snapshot; data.snapshot, and from a node data.repository
	EventSnapshotFailed  = "snapshot.failed"  // one could not be taken
	EventSnapshotOverdue = "snapshot.overdue" // two times for one have passed without any
	EventSnapshotFound   = "snapshot.found"   // there is a file that the store did not list; data.snapshot
	EventSnapshotMissing = "snapshot.missing" // the file of one that it lists is gone; data.snapshot
	EventDataFound       = "data.found"       // a node knows of newer data than the store did, and that now counts
	EventDNSFailed       = "dns.failed"       // MCNS or the provider of public DNS did not take a record
	EventDNSRepaired     = "dns.repaired"     // it has them all again
	EventDNSAdded        = "dns.added"        // mcp made a record in public DNS; data.name, data.type, data.value
	EventDNSRemoved      = "dns.removed"      // it deleted one of those; data.name, data.type, data.value
	EventCertAdded       = "cert.added"       // an operator supplied a certificate; data.name
	EventCertRemoved     = "cert.removed"     // an operator withdrew one; data.name
	EventCertRetried     = "cert.retried"     // an operator had one ordered again; data.name
	EventCertExpiring    = "cert.expiring"    // daily, for one that mcp cannot renew and that has a third of its life left; data.name

	EventRepositoryAdded    = "repository.added"    // a repository was added, or given new credentials; data.repository
	EventRepositoryRemoved  = "repository.removed"  // the master has forgotten it; data.repository
	EventRepositoryVerified = "repository.verified" // a check has passed; data.repository
	EventRepositoryPruned   = "repository.pruned"   // the data of forgotten snapshots was deleted; data.repository
	EventRepositoryFailed   = "repository.failed"   // a check has failed, or the master cannot use it; data.repository
	EventSnapshotForgotten  = "snapshot.forgotten"  // one that keep no longer covers was taken out of a repository; data.repository, data.snapshot
	EventMasterBackedUp     = "master.backedup"     // the master's own backup is in a repository; data.repository, data.taken

	EventAlertFiring    = "alert.firing"    // a condition has lasted; data.alert, data.subject, data.since
	EventAlertResolved  = "alert.resolved"  // it is over; data.alert, data.subject, data.since
	EventWebhookFailed  = "webhook.failed"  // an alert could not be posted; data.host, data.seq
	EventConsumerFailed = "consumer.failed" // the script of a durable kept failing on an event; data.durable, data.seq
)

// The kinds of agents' events.
const (
	EventAgentProblem      = "agent.problem"      // a file of the agent's is damaged or cannot be written, or its engine works only in part
	EventAgentUpgrading    = "agent.upgrading"    // it has been sent a program; data.digest
	EventAgentUpgraded     = "agent.upgraded"     // a new process has taken over; data.version
	EventAgentKept         = "agent.kept"         // one failed to, and the old one goes on
	EventEventsDropped     = "events.dropped"     // the node was cut off for more events than it keeps; data.count
	EventInstanceStarted   = "instance.started"   // an instance was started; data.component, data.instance
	EventInstanceReady     = "instance.ready"     // it answered its check; data.component, data.instance
	EventInstanceUnhealthy = "instance.unhealthy" // it stopped answering; data.component, data.instance
	EventInstanceExited    = "instance.exited"    // it ended unasked; data.component, data.instance, data.exit_code
	EventInstanceMissing   = "instance.missing"   // something else removed it; data.component, data.instance
	EventInstanceOOM       = "instance.oom"       // it was killed for lack of memory; data.component, data.instance, data.exit_code
	EventInstanceCrashLoop = "instance.crashloop" // it has been restarted four times in a row; data.component
	EventInstanceFlapping  = "instance.flapping"  // it has failed and recovered four times in 15 minutes; data.component
	EventJobStarted        = "job.started"        // a job's run has begun; data.component
	EventJobSucceeded      = "job.succeeded"      // it exited with 0; data.component, data.exit_code, data.seconds
	EventJobFailed         = "job.failed"         // it did not, or its end is not known; data.component, data.seconds, and data.exit_code if there is one
	EventDiskLow           = "disk.low"           // the disk of a node, or of a master, is nearly full
	EventDataMissing       = "data.missing"       // the node does not have the data that a service needs, and does not start it
	EventServiceReady      = "service.ready"      // the node runs what it was assigned
	EventServiceFailed     = "service.failed"     // it could not run it
	EventServiceRemoved    = "service.removed"    // the node finished an undeploy
	EventServiceDirect     = "service.direct"     // an operator changed it with --direct; data.action
	EventFilePushed        = "file.pushed"        // an operator replaced a file in a volume; data.path
	EventCertIssued        = "cert.issued"        // a certificate was renewed, or a public one arrived; data.name, data.source
	EventCertFailing       = "cert.failing"       // at once and then daily, while one cannot be got or renewed; data.name, data.source
	EventCallRefused       = "call.refused"       // from has kept a caller from the service, told once in ten minutes at most; data.from, data.port
	EventEdgeReady         = "edge.ready"         // the node serves a route; data.hostname, and data.path if it has one
	EventEdgeFailed        = "edge.failed"        // it could not serve one; data.hostname
	EventEdgeRemoved       = "edge.removed"       // it no longer serves one; data.hostname
)

// EventKinds returns every kind that this version knows.
func EventKinds() []string {
	return []string{
		EventNodeAdded, EventNodeJoined, EventNodeRemoved, EventNodeUp, EventNodeDegraded, EventNodeDown, EventNodeCordoned,
		EventNodeUncordoned,
		EventMasterLeading, EventDeployStarted, EventDeploySucceeded, EventDeployFailed, EventServiceUndeployed, EventServiceStarted,
		EventServiceStopped, EventMaintenanceOn, EventMaintenanceOff, EventServiceAdopted, EventServicePurged, EventServiceHeld,
		EventExecStarted, EventForwardStarted, EventRouteAdded, EventRouteRemoved,
		EventUserAdded, EventUserLoggedIn, EventDashboardLogin, EventDashboardLogout,
		EventUserRemoved, EventSecretSet, EventSecretUndone, EventSecretRemoved,
		EventImagePushed, EventImageRemoved, EventImageOutdated, EventImageUnchecked, EventUpdateFailed,
		EventSnapshotTaken, EventSnapshotFailed, EventSnapshotOverdue, EventSnapshotFound,
		EventSnapshotMissing, EventDataFound, EventDNSFailed, EventDNSRepaired, EventDNSAdded, EventDNSRemoved,
		EventCertAdded, EventCertRemoved,
		EventCertRetried,
		EventCertExpiring, EventRepositoryAdded, EventRepositoryRemoved, EventRepositoryVerified, EventRepositoryPruned,
		EventRepositoryFailed, EventSnapshotForgotten, EventMasterBackedUp,
		EventAlertFiring, EventAlertResolved, EventWebhookFailed, EventConsumerFailed, EventAgentProblem,
		EventAgentUpgrading, EventAgentUpgraded, EventAgentKept, EventEventsDropped,
		EventInstanceStarted, EventInstanceReady, EventInstanceUnhealthy, EventInstanceExited, EventInstanceMissing, EventInstanceOOM,
		EventInstanceCrashLoop, EventInstanceFlapping, EventJobStarted, EventJobSucceeded, EventJobFailed,
		EventDiskLow, EventDataMissing, EventServiceReady, EventServiceFailed,
		EventServiceRemoved, EventServiceDirect, EventFilePushed, EventCertIssued, EventCertFailing, EventCallRefused,
		EventEdgeReady, EventEdgeFailed, EventEdgeRemoved,
	}
}
