package spec

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// CheckSupported refuses the keys that parse but that this version cannot honour.
func (s *Service) CheckSupported() error {
	unsupported := map[string]bool{
		"secrets":        len(s.Secrets) > 0,
		"[build.images]": len(s.Build.Images) > 0,
		"[snapshot]":     !reflect.ValueOf(s.Snapshot).IsZero(),
	}
	for _, c := range s.Components {
		unsupported["secrets"] = unsupported["secrets"] || len(c.Secrets) > 0
	}
	maps.DeleteFunc(unsupported, func(_ string, used bool) bool { return !used })
	if len(unsupported) == 0 {
		return nil
	}
	return fmt.Errorf("not supported yet: %s", strings.Join(slices.Sorted(maps.Keys(unsupported)), ", "))
}
