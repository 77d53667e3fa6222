// Package kubelet knows this host's kubelet: its flags and configuration, its
// version, its heartbeat and its runtime's socket.
package kubelet

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// Command is a kubelet's command line.
type Command []string

var (
	kubeletNamePattern   = regexp.MustCompile(`^(kubelet|hyperkube)([-_.]v?\d.*)?$`)
	versionOutputPattern = regexp.MustCompile(`(?m)^Kubernetes (v\d+\.\d+\S*)`)
)

// IsKubelet reports whether the program's name is that of a kubelet or of
// hyperkube, perhaps with a version, and so not that of a wrapper.
func (c Command) IsKubelet() bool {
	return len(c) > 0 && kubeletNamePattern.MatchString(filepath.Base(c[0]))
}

// VersionCommand makes the program print its version, and start nothing.
func (c Command) VersionCommand() []string {
	if strings.HasPrefix(filepath.Base(c[0]), "hyperkube") {
		return []string{c[0], "kubelet", "--version"}
	}
	return []string{c[0], "--version"}
}

// ParseVersion reads the output of VersionCommand.
func ParseVersion(output string) (string, error) {
	match := versionOutputPattern.FindStringSubmatch(output)
	if match == nil {
		return "", fmt.Errorf("want \"Kubernetes v…\", got %.200q", output)
	}
	return match[1], nil
}

// Flag returns the last value of a flag such as "--config".
func (c Command) Flag(name string) string {
	var last string
	for i, arg := range c {
		flag, value, joined := strings.Cut(arg, "=")
		switch {
		case strings.ReplaceAll(flag, "_", "-") != name:
		case joined:
			last = value
		case i+1 < len(c):
			last = c[i+1]
		}
	}
	return last
}

// NodeName derives a node's name as the kubelet with that command line does:
// its last --hostname-override, or else the host's name, in lower case.
func NodeName(kubeletArgs []string) (string, error) {
	name := Command(kubeletArgs).Flag("--hostname-override")
	if name == "" {
		var err error
		if name, err = os.Hostname(); err != nil {
			return "", fmt.Errorf("cannot tell the node's name: %w", err)
		}
	}
	return strings.ToLower(strings.TrimSpace(name)), nil
}
