package kube

import (
	"cmp"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"
)

// KubeletCommand is a kubelet's command line.
type KubeletCommand []string

var (
	kubeletNamePattern   = regexp.MustCompile(`^(kubelet|hyperkube)([-_.]v?\d.*)?$`)
	versionOutputPattern = regexp.MustCompile(`(?m)^Kubernetes (v\d+\.\d+\S*)`)
)

// IsKubelet reports whether the program's name is that of a kubelet or of
// hyperkube, perhaps with a version, and so not that of a wrapper.
func (c KubeletCommand) IsKubelet() bool {
	return len(c) > 0 && kubeletNamePattern.MatchString(filepath.Base(c[0]))
}

// VersionCommand makes the program print its version, and start nothing.
func (c KubeletCommand) VersionCommand() []string {
	if strings.HasPrefix(filepath.Base(c[0]), "hyperkube") {
		return []string{c[0], "kubelet", "--version"}
	}
	return []string{c[0], "--version"}
}

// ParseKubeletVersion reads the output of VersionCommand.
func ParseKubeletVersion(output string) (string, error) {
	match := versionOutputPattern.FindStringSubmatch(output)
	if match == nil {
		return "", fmt.Errorf("want \"Kubernetes v…\", got %.200q", output)
	}
	return match[1], nil
}

// Flag returns the last value of a flag such as "--config".
func (c KubeletCommand) Flag(name string) string {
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

// HealthURL finds the health endpoint as the kubelet does: by its flags, its
// drop-in files, then its configuration file. It is empty if that is turned off.
func (c KubeletCommand) HealthURL() (string, error) {
	settings := struct {
		Port    string `yaml:"healthzPort"`
		Address string `yaml:"healthzBindAddress"`
	}{"10248", "127.0.0.1"}
	for _, path := range c.configFiles() {
		text, err := os.ReadFile(path)
		if err == nil {
			err = yaml.Unmarshal(text, &settings)
		}
		if err != nil {
			return "", fmt.Errorf("cannot find the kubelet's health endpoint in %s: %w; give it as health_url", path, err)
		}
	}
	port, address := cmp.Or(c.Flag("--healthz-port"), settings.Port), cmp.Or(c.Flag("--healthz-bind-address"), settings.Address)
	if port == "0" {
		return "", nil
	}
	if address == "" || net.ParseIP(address).IsUnspecified() {
		address = "127.0.0.1"
	}
	return "http://" + net.JoinHostPort(address, port) + "/healthz", nil
}

func (c KubeletCommand) configFiles() []string {
	files := []string{c.Flag("--config")}
	// Without the flag, or the folder, there are no drop-in files.
	_ = filepath.WalkDir(c.Flag("--config-dir"), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && filepath.Ext(path) == ".conf" {
			files = append(files, path)
		}
		return err
	})
	return slices.DeleteFunc(files, func(path string) bool { return path == "" })
}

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
