package systemd

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// locateProgram searches where systemd does for a program without a path.
func locateProgram(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	for _, dir := range []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"} {
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil && info.Mode().IsRegular() {
			return filepath.Join(dir, name)
		}
	}
	return ""
}

// IsScript reports whether the file starts with "#!".
func IsScript(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, 2))
	return string(start) == "#!"
}

func procPath(pid int, name string) string { return fmt.Sprintf("/proc/%d/%s", pid, name) }

// commandLine is empty for a process that has ended.
func commandLine(pid int) []string {
	text, _ := os.ReadFile(procPath(pid, "cmdline"))
	if len(text) == 0 {
		return nil
	}
	return strings.Split(string(bytes.TrimSuffix(text, []byte{0})), "\x00")
}

// Process is one of a unit's processes.
type Process struct {
	PID         int
	CommandLine []string
}

// Processes lists the main process, then its descendants, nearest first.
func (s Status) Processes() []Process {
	var processes []Process
	for queue := []int{s.MainPID}; len(queue) > 0 && s.MainPID != 0; queue = queue[1:] {
		pid := queue[0]
		if line := commandLine(pid); line != nil {
			processes = append(processes, Process{pid, line})
		}
		children, _ := os.ReadFile(procPath(pid, fmt.Sprintf("task/%d/children", pid)))
		for _, field := range strings.Fields(string(children)) {
			if child, err := strconv.Atoi(field); err == nil {
				queue = append(queue, child)
			}
		}
	}
	return processes
}

// ReplacedBinary returns the path that the process was started from, if
// another file is there now.
func ReplacedBinary(pid int) string {
	running, statErr := os.Stat(procPath(pid, "exe"))
	link, err := os.Readlink(procPath(pid, "exe"))
	if statErr != nil || err != nil {
		return ""
	}
	path := strings.TrimSuffix(link, " (deleted)")
	replaced := ""
	// The path is the process's own if it has a mount namespace.
	for _, candidate := range []string{path, procPath(pid, "root") + path} {
		if current, err := os.Stat(candidate); err == nil {
			if os.SameFile(current, running) {
				return ""
			}
			replaced = path
		}
	}
	return replaced
}

// programIdentity changes when a path leads to another binary. A script is
// known by its path alone, since its text is hashed.
func programIdentity(path string) string {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return ""
	case IsScript(path):
		return path
	}
	return fmt.Sprintf("%s inode %d", path, info.Sys().(*syscall.Stat_t).Ino)
}
