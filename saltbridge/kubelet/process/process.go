// Package process finds this host's kubelet among its processes.
package process

import (
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Process is a folder in /proc. What is read from one that has ended is empty.
type Process string

// Kubelets lists the processes that are called kubelet or hyperkube. root is "/",
// except in tests.
//
// A kubelet's flags name sockets that get logins, and programs that the daemon
// runs. So neither another user's process nor a container's may pass for one.
func Kubelets(root string) iter.Seq[Process] {
	return func(yield func(Process) bool) {
		self := Process(filepath.Join(root, "proc/self"))
		dirs, _ := filepath.Glob(filepath.Join(root, "proc/[0-9]*"))
		for _, dir := range dirs {
			// Reading cmdline can block on a process that is stuck; comm cannot.
			p := Process(dir)
			name := p.read("comm")
			isNamedSo := strings.HasPrefix(name, "kubelet") || strings.HasPrefix(name, "hyperkube")
			if isNamedSo && p.isOurs() && p.sharesNamespaces(self) && !yield(p) {
				return
			}
		}
	}
}

// Args is its command line.
func (p Process) Args() []string { return p.readList("cmdline") }

// Environment holds KEY=value.
func (p Process) Environment() []string { return p.readList("environ") }

// Program is the path of its executable.
func (p Process) Program() string { return p.link("exe") }

// WorkingDir is where its relative paths start.
func (p Process) WorkingDir() string { return p.link("cwd") }

// isOurs reads the real user id: a process can have its folder in /proc shown as root's.
func (p Process) isOurs() bool {
	for line := range strings.Lines(p.read("status")) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == "Uid:" {
			return fields[1] == "0" || fields[1] == strconv.Itoa(os.Getuid())
		}
	}
	return false
}

func (p Process) sharesNamespaces(other Process) bool {
	return !slices.ContainsFunc([]string{"ns/user", "ns/pid", "ns/net"}, func(kind string) bool {
		return p.link(kind) != other.link(kind)
	})
}

func (p Process) read(file string) string {
	text, _ := os.ReadFile(filepath.Join(string(p), file))
	return string(text)
}

func (p Process) readList(file string) []string {
	text := strings.TrimSuffix(p.read(file), "\x00")
	if text == "" {
		return nil
	}
	return strings.Split(text, "\x00")
}

func (p Process) link(file string) string {
	target, _ := os.Readlink(filepath.Join(string(p), file))
	return target
}
