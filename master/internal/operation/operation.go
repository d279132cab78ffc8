// Package operation has what all of the master's operations share: they take turns, and report their steps.
package operation

import (
	"context"

	"github.com/metacircular/mcp/bus"
	"github.com/metacircular/mcp/subjects"
)

// Report sends steps to the caller as they end, and adds them to its result.
func Report(ctx context.Context, result *subjects.Result, steps ...subjects.Step) {
	for _, step := range steps {
		result.Steps = append(result.Steps, step)
		bus.Report(ctx, step)
	}
}
