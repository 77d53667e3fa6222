package service

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"saltbridge/saltbridge/systemd"
)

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

// Processes lists a unit's main process, then its descendants, nearest first.
func Processes(s systemd.Status) []Process {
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
