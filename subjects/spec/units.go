package spec

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"
)

// A Duration is written as text, such as "30s" or "1h30m".
type Duration time.Duration

func (d Duration) String() string {
	s := time.Duration(d).String()
	if strings.HasSuffix(s, "m0s") {
		s = strings.TrimSuffix(s, "0s")
	}
	if strings.HasSuffix(s, "h0m") {
		s = strings.TrimSuffix(s, "0m")
	}
	return s
}

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	v, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(string(text), " ", "")))
	if err != nil || v <= 0 {
		return fmt.Errorf(`%.40q is not a length of time above zero, such as "30s", "5m" or "24h"`, text)
	}
	*d = Duration(v)
	return nil
}

// A Size is a number of bytes, written as text such as "256MiB". As in
// Compose, every unit is a power of 1024.
type Size int64

func (s Size) String() string {
	for i, unit := range []string{"GiB", "MiB", "KiB"} {
		if scale := Size(1) << (30 - 10*i); s != 0 && s%scale == 0 {
			return strconv.FormatInt(int64(s/scale), 10) + unit
		}
	}
	return strconv.FormatInt(int64(s), 10)
}

// MarshalText implements encoding.TextMarshaler.
func (s Size) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(text []byte) error {
	v, err := units.RAMInBytes(strings.TrimSpace(string(text)))
	if err != nil || v <= 0 {
		return fmt.Errorf(`%.40q is not a size above zero, such as "256MiB" or "2GiB"`, text)
	}
	*s = Size(v)
	return nil
}
