// Package calico holds what its sub-packages share: bird, datastore and health
// inspect a node, migration moves a cluster from Calico 2.6 to 3, and release
// judges its later upgrades.
package calico

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Version is a release's one to three numbers.
type Version []int

var versionPattern = regexp.MustCompile(`^[vV]?(\d{1,9}(?:\.\d{1,9}){0,2})(?:$|\D)`)

// ParseVersion reads Calico's and the kernel's versions. As in calicoctl, a
// leading "v" and a suffix do not count.
func ParseVersion(text string) (Version, error) {
	match := versionPattern.FindStringSubmatch(strings.TrimSpace(text))
	if match == nil {
		return nil, fmt.Errorf("%.80q is not a version", text)
	}
	var version Version
	for digits := range strings.SplitSeq(match[1], ".") {
		number, err := strconv.Atoi(digits)
		if err != nil {
			return nil, err
		}
		version = append(version, number)
	}
	return version, nil
}

// Before compares two versions; a missing number is zero.
func (v Version) Before(other Version) bool {
	return slices.Compare(v.padded(), other.padded()) < 0
}

// In reports whether v belongs to a series: 3.30.3 is in 3, 3.30 and 3.30.3.
func (v Version) In(series Version) bool {
	return slices.Equal(v.padded()[:len(series)], series)
}

func (v Version) padded() Version {
	return slices.Concat(v, Version{0, 0, 0})[:3]
}
