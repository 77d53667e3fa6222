package kubelet

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
)

// ErrSkew says that Kubernetes does not support a kubelet with an API server.
var ErrSkew = errors.New("the version-skew policy forbids it")

var wantedVersionPattern = regexp.MustCompile(`^v?\d{1,4}\.\d{1,4}(\.\d{1,4}([-+][0-9A-Za-z.+-]+)?)?$`)

// CheckVersion checks what VersionMatches takes as wanted.
func CheckVersion(wanted string) error {
	if !wantedVersionPattern.MatchString(wanted) {
		return fmt.Errorf("want a version such as '1.34' or 'v1.34.3', got %q", wanted)
	}
	return nil
}

// VersionMatches reports whether actual agrees with all that wanted says:
// v1.34.3+k3s1 matches "1.34" and "v1.34.3", but not "1.3".
func VersionMatches(actual, wanted string) bool {
	rest, ok := strings.CutPrefix(strings.TrimPrefix(actual, "v"), strings.TrimPrefix(wanted, "v"))
	return ok && (rest == "" || strings.ContainsAny(rest[:1], ".-+"))
}

// CheckSkew applies the policy: a kubelet is never of a newer minor version
// than the API server, and at most three older; before 1.25, two.
func CheckSkew(kubeletVersion, serverVersion string) error {
	kubelet, err := version.ParseGeneric(kubeletVersion)
	if err != nil {
		return fmt.Errorf("cannot read the kubelet's version: %w", err)
	}
	server, err := version.ParseGeneric(serverVersion)
	if err != nil {
		return fmt.Errorf("cannot read the API server's version: %w", err)
	}
	allowed := 3
	if kubelet.LessThan(version.MajorMinor(1, 25)) {
		allowed = 2
	}
	var problem string
	switch behind := int(server.Minor()) - int(kubelet.Minor()); {
	case kubelet.Major() != server.Major():
		problem = "of another major version than"
	case behind < 0:
		problem = "newer than"
	case behind > allowed:
		problem = fmt.Sprintf("more than %d minor versions older than", allowed)
	default:
		return nil
	}
	return fmt.Errorf("%w: kubelet %s is %s the API server, %s", ErrSkew, kubeletVersion, problem, serverVersion)
}
