// Package grains keeps a file of what minions are targeted by. Salt reads the
// file rather than ask, so that no daemon can hold up a minion's start.
package grains

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"saltbridge/saltbridge/durable"
	"saltbridge/saltbridge/kubelet"
)

const (
	format = 1
	// fileName is in the state folder, which outlasts a reboot.
	fileName = "grains.json"
	// linkSuffix makes the socket's path, which is all that Salt knows, that of a link to the file.
	linkSuffix = ".grains"
)

// Grains is the content of the file.
type Grains struct {
	Format  int    `json:"format"`
	Version string `json:"version"`
	Runtime string `json:"runtime,omitempty"`
	Node    string `json:"node,omitempty"`
}

// Read returns what was last published. It is empty if that cannot be read.
func Read(stateDir string) Grains {
	var stored Grains
	if durable.ReadJSON(filepath.Join(stateDir, fileName), format, &stored) != nil {
		return Grains{}
	}
	return stored
}

// Host is the daemon's version and settings.
type Host struct {
	Version, StateDir, Socket string
	// Runtime is "auto" unless one is configured.
	Runtime, DockerHost, ContainerdAddress string
}

// Publish brings the file up to date, and writes nothing if it is. What is not
// running just now, as early in a boot, keeps its last value.
func (h Host) Publish() error {
	last := Read(h.StateDir)
	command, _ := kubelet.FindRunning()
	node := last.Node
	if command != nil || node == "" {
		node, _ = kubelet.NodeName(command) // A host without a name has no such grain.
	}
	next := Grains{Format: format, Version: h.Version, Runtime: cmp.Or(h.runtime(), last.Runtime), Node: node}
	path := filepath.Join(h.StateDir, fileName)
	if next != last {
		if err := durable.WriteJSON(path, next); err != nil {
			return err
		}
	}
	link := h.Socket + linkSuffix
	if target, _ := os.Readlink(link); target == path {
		return nil
	}
	if err := os.Remove(link); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.Symlink(path, link)
}

// runtime connects to nothing, since that would start a Docker that someone has stopped.
func (h Host) runtime() string {
	if h.Runtime != "auto" {
		return h.Runtime
	}
	socket, _ := kubelet.FindRuntimeSocket() // The other signs remain.
	if name := runtimeAt(socket); name != "" {
		return name
	}
	if path, isLocal := strings.CutPrefix(h.DockerHost, "unix://"); !isLocal || exists(path) {
		return "docker"
	}
	if exists(strings.TrimPrefix(h.ContainerdAddress, "unix://")) {
		return "containerd"
	}
	return ""
}

func runtimeAt(criSocket string) string {
	switch name := filepath.Base(criSocket); {
	case strings.Contains(name, "containerd"):
		return "containerd"
	case strings.Contains(name, "docker"):
		return "docker"
	case strings.Contains(name, "crio"):
		return "cri-o"
	}
	return ""
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
