package kube

import (
	"fmt"
	"os"
	"strings"
)

// NodeName derives a node's name as the kubelet with that command line does:
// its last --hostname-override, or else the host's name, in lower case.
func NodeName(kubeletArgs []string) (string, error) {
	name := KubeletCommand(kubeletArgs).Flag("--hostname-override")
	if name == "" {
		var err error
		if name, err = os.Hostname(); err != nil {
			return "", fmt.Errorf("cannot tell the node's name: %w", err)
		}
	}
	return strings.ToLower(strings.TrimSpace(name)), nil
}
