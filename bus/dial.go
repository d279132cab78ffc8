package bus

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/metacircular/mcp/subjects"
	"github.com/metacircular/mcp/subjects/spec"
)

// AddressTimeout is the most time that one address gets to answer and prove who it is.
const AddressTimeout = 3 * time.Second

// Addresses joins address lists in order, without blanks and duplicates.
func Addresses(list ...string) []string {
	var all []string
	for _, address := range list {
		if address != "" && !slices.Contains(all, address) {
			all = append(all, address)
		}
	}
	return all
}

// WithPort returns the hosts of addresses, each with a port.
func WithPort(addresses []string, port int) (moved []string) {
	for _, address := range addresses {
		if host, _, err := net.SplitHostPort(strings.TrimPrefix(address, Websocket)); err == nil {
			moved = append(moved, net.JoinHostPort(host, strconv.Itoa(port)))
		}
	}
	return Addresses(moved...)
}

// CheckAddress refuses what is not HOST:PORT.
func CheckAddress(address string) error {
	host, port, err := net.SplitHostPort(address)
	number, _ := strconv.Atoi(port)
	if err != nil || spec.CheckPort(number) != nil ||
		net.ParseIP(host) == nil && spec.CheckHostname(spec.NormalHostname(host)) != nil {
		return fmt.Errorf("%.100q is not HOST:PORT", address)
	}
	if net.ParseIP(host).IsUnspecified() {
		return fmt.Errorf("%q is not an address that another machine can dial", address)
	}
	return nil
}

// First tries addresses in order and returns the first result, with its address.
// The error lists every address with its cause, and wraps those causes.
func First[T any](ctx context.Context, addresses []string, try func(context.Context, string) (T, error)) (T, string, error) {
	var none T
	if len(addresses) == 0 {
		return none, "", errors.New("no address is known")
	}
	var failures []error
	for _, address := range addresses {
		attempt, cancel := context.WithTimeout(ctx, AddressTimeout)
		v, err := try(attempt, address)
		timedOut := attempt.Err() != nil
		cancel()
		if err == nil {
			return v, address, nil
		}
		if ctx.Err() != nil {
			return none, "", ctx.Err()
		}
		if timedOut && !errors.Is(err, errNotAccepted) && !errors.Is(err, errBusy) {
			err = fmt.Errorf("no answer in %v", AddressTimeout)
		} else if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
			err = op.Err
		}
		failures = append(failures, fmt.Errorf("%s: %w", address, err))
	}
	return none, "", fmt.Errorf("tried %w", inline(failures))
}

// inline is errors.Join on one line.
type inline []error

func (e inline) Unwrap() []error { return e }
func (e inline) Error() string   { return strings.ReplaceAll(errors.Join(e...).Error(), "\n", "; ") }

// Dial connects to the first of the master's addresses that works. The
// connection does not reconnect. Credentials that the master turns down are
// subjects.CodeDenied.
func Dial(ctx context.Context, addresses []string, config *tls.Config, credentials nats.Option) (*nats.Conn, error) {
	nc, _, err := First(ctx, addresses, func(ctx context.Context, address string) (*nats.Conn, error) {
		dialer := &boundDialer{ctx: ctx}
		defer dialer.release()
		return nats.Connect(natsURL(address), credentials, nats.Secure(config), nats.SetCustomDialer(dialer),
			nats.SkipHostLookup(), nats.Timeout(2*AddressTimeout), nats.NoReconnect(), nats.SyncQueueLen(replyQueue),
			nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	})
	if errors.Is(err, nats.ErrAuthorization) || errors.Is(err, nats.ErrAuthRevoked) || errors.Is(err, nats.ErrAccountAuthExpired) {
		return nil, subjects.Errorf(subjects.CodeDenied,
			"the master does not accept these credentials; the user may have been removed")
	} else if err != nil {
		return nil, subjects.Errorf(subjects.CodeUnreachable, "cannot reach the master: %v", err)
	}
	return nc, nil
}

// Websocket starts an address at which the master speaks WebSocket.
const Websocket = "wss://"

func natsURL(address string) string {
	if strings.HasPrefix(address, Websocket) {
		return address
	}
	return "tls://" + address
}

// A boundDialer holds a whole NATS handshake to its context. NATS's own timeout
// starts again for each part.
type boundDialer struct {
	ctx  context.Context
	stop func() bool
}

func (d *boundDialer) Dial(network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(d.ctx, network, address)
	if err != nil {
		return nil, dialError{err}
	}
	d.stop = context.AfterFunc(d.ctx, func() { conn.Close() })
	return conn, nil
}

func (d *boundDialer) release() {
	if d.stop != nil {
		d.stop()
	}
}

// A dialError hides its text from NATS, which replaces any error that says
// "connection refused" with one that gives no cause.
type dialError struct{ cause error }

func (e dialError) Error() string { return "dial failed" }
func (e dialError) As(target any) bool {
	op, ok := target.(**net.OpError)
	return ok && errors.As(e.cause, op)
}
