package service

import (
	"context"
	"errors"

	"github.com/metacircular/mcp/agent/internal/disk"
	"github.com/metacircular/mcp/agent/internal/runtime"
)

// Clear removes the instances of every service recorded in dir, and their named
// volumes if asked. No Manager may be running on dir.
func Clear(ctx context.Context, dir string, runtimes []runtime.Runtime, volumes bool) error {
	records, err := disk.ReadAll(dir, func(_ string, r record) error { return checkEntry(r.Entry) })
	errs := []error{err}
	for _, r := range records {
		for _, rt := range runtimes {
			instances, err := rt.List(ctx, r.Entry.Service)
			errs = append(errs, err)
			for _, found := range instances {
				p, _ := planOf(plans(r.serving()), &instance{Instance: found})
				errs = append(errs, rt.Stop(ctx, found.ID, p.StopGrace()), rt.Remove(ctx, found.ID))
			}
			errs = append(errs, rt.Release(ctx, r.Entry.Service))
			if volumes {
				errs = append(errs, rt.RemoveVolumes(ctx, r.Entry.Service))
			}
		}
	}
	return errors.Join(errs...)
}
