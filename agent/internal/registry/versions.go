package registry

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

var number = regexp.MustCompile(`[0-9]+`)

// A version is a tag, taken apart into its numbers and the text around them.
type version struct {
	tag, pattern string
	numbers      []string // without leading zeros, since they may be too long for an int
}

func parseVersion(tag string) version {
	v := version{tag: tag, pattern: number.ReplaceAllString(tag, "#")}
	for _, digits := range number.FindAllString(tag, -1) {
		v.numbers = append(v.numbers, strings.TrimLeft(digits, "0"))
	}
	return v
}

func (v version) compare(other version) int {
	return slices.CompareFunc(v.numbers, other.numbers, func(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) })
}

// isLike keeps dates and the numbers of builds apart from versions, by the length of the first number.
func (v version) isLike(other version) bool {
	return v.pattern == other.pattern && len(other.numbers[0]) <= max(len(v.numbers[0]), 1)+1
}

// commit matches the start of a hash, as in "sha-3f9c2ab". Those have no order.
var commit = regexp.MustCompile(`[0-9a-f]{7,}`)

// IsVersion reports whether a tag is one that others can be newer than.
func IsVersion(tag string) bool {
	isHash := slices.ContainsFunc(commit.FindAllString(tag, -1), func(s string) bool { return strings.ContainsAny(s, "abcdef") })
	return number.MatchString(tag) && !isHash
}

// Newer returns the highest of some tags that has the pattern and the first number of the current one, and then the highest
// with just its pattern, as far as they are higher than that. So "16.1-alpine" finds "16.6-alpine" and "17.2-alpine", and no "17".
func Newer(current string, tags []string) (newer []string) {
	if !IsVersion(current) {
		return nil
	}
	own := parseVersion(current)
	minor, major := own, own
	for _, tag := range tags {
		v := parseVersion(tag)
		if !own.isLike(v) {
			continue
		}
		if v.numbers[0] == own.numbers[0] && v.compare(minor) > 0 {
			minor = v
		}
		if v.compare(major) > 0 {
			major = v
		}
	}
	if minor.tag != current {
		newer = append(newer, minor.tag)
	}
	if major.compare(minor) > 0 {
		newer = append(newer, major.tag)
	}
	return newer
}
