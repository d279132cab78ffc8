package bus

import (
	"encoding/json"
	"fmt"
	"math"
	"time"

	"github.com/nats-io/jwt/v2"

	"github.com/metacircular/mcp/subjects"
)

// Permissions within one shared account would not isolate nodes: NATS does not
// check reply subjects, so a node could aim an event's ack at a KV key. Crossing
// into the control account through an import replaces the reply subject.

const (
	claimsTimeout = 5 * time.Second
	// maxNodeLinks leaves room for dead links that the hub has not noticed yet.
	maxNodeLinks = 8
	maxJoinConns = 4
	// forEver is a revocation time that no clock's error puts before a JWT's issue.
	forEver = math.MaxInt32 << 8
)

// toNode and fromNode are all that a node's account shares with the control account.
func toNode(node string) []string {
	return []string{string(subjects.ScopeNode) + "." + node + ".>", subjects.StreamTo(node, "*", "*")}
}

func fromNode(node string) []string {
	return []string{
		string(subjects.ScopeRPC) + "." + node + ".>",
		subjects.EventSubject(node, ">"),
		subjects.HeartbeatSubject(node),
		subjects.NodeInbox(node) + ".>",
		subjects.StreamFrom(node, "*", "*"),
	}
}

func (h *Hub) controlClaims() *jwt.AccountClaims {
	claims := jwt.NewAccountClaims(h.control)
	claims.Name = "control"
	claims.Limits.JetStreamLimits = jwt.JetStreamLimits{MemoryStorage: jwt.NoLimit, DiskStorage: jwt.NoLimit, Streams: jwt.NoLimit, Consumer: jwt.NoLimit}
	claims.Limits.LeafNodeConn = 0
	for _, subject := range toNode("*") {
		claims.Exports.Add(&jwt.Export{Subject: jwt.Subject(subject), Type: jwt.Stream})
	}
	for _, subject := range append(fromNode("*"), subjects.Join.Subject("*")) {
		claims.Exports.Add(&jwt.Export{Subject: jwt.Subject(subject), Type: jwt.Service})
	}
	return claims
}

// AdmitNode opens an account that has one node's subjects.
func (h *Hub) AdmitNode(node, account string) error {
	claims := jwt.NewAccountClaims(account)
	claims.Name = node
	claims.Limits.LeafNodeConn = maxNodeLinks
	h.addImports(claims, jwt.Stream, toNode(node)...)
	h.addImports(claims, jwt.Service, fromNode(node)...)
	return h.update(claims)
}

// AdmitToken opens an account that can ask to join as one node, until it expires.
func (h *Hub) AdmitToken(node, account string, expires time.Time) error {
	claims := jwt.NewAccountClaims(account)
	claims.Name = "join " + node
	claims.Expires = expires.Unix()
	claims.Limits.Conn, claims.Limits.LeafNodeConn = maxJoinConns, 0
	h.addImports(claims, jwt.Service, subjects.Join.Subject(node))
	return h.update(claims)
}

// Revoke closes an account's connections and refuses new ones.
func (h *Hub) Revoke(account string) error {
	claims := jwt.NewAccountClaims(account)
	claims.Name = "revoked"
	claims.Limits.Conn, claims.Limits.LeafNodeConn = 0, 0
	claims.RevokeAt(jwt.All, time.Unix(forEver, 0))
	return h.update(claims)
}

// RevokeUsers sets the user keys that are refused, and closes their connections.
func (h *Hub) RevokeUsers(keys []string) error {
	claims := h.controlClaims()
	for _, key := range keys {
		claims.RevokeAt(key, time.Unix(forEver, 0))
	}
	return h.update(claims)
}

func (h *Hub) addImports(claims *jwt.AccountClaims, kind jwt.ExportType, names ...string) {
	for _, subject := range names {
		claims.Imports.Add(&jwt.Import{Account: h.control, Subject: jwt.Subject(subject), Type: kind})
	}
}

func (h *Hub) update(claims *jwt.AccountClaims) error {
	token, err := sign(claims, h.keys.Operator)
	if err != nil {
		return err
	}
	msg, err := h.system.Request("$SYS.REQ.CLAIMS.UPDATE", []byte(token), claimsTimeout)
	if err != nil {
		return fmt.Errorf("update the bus account of %s: %w", claims.Name, err)
	}
	var reply struct{ Error *struct{ Description string } }
	if err := json.Unmarshal(msg.Data, &reply); err != nil {
		return err
	}
	if reply.Error != nil {
		return fmt.Errorf("update the bus account of %s: %s", claims.Name, reply.Error.Description)
	}
	return nil
}
