package service

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"saltbridge/saltbridge/content"
)

// executable is the file that a process runs, and where that was when it was seen.
type executable struct {
	Path  string `json:"path"`
	Inode uint64 `json:"inode"`
}

// executableOf is zero for a process that has ended.
func executableOf(pid int) executable {
	running, statErr := os.Stat(procPath(pid, "exe"))
	link, err := os.Readlink(procPath(pid, "exe"))
	if statErr != nil || err != nil {
		return executable{}
	}
	return executable{strings.TrimSuffix(link, " (deleted)"), running.Sys().(*syscall.Stat_t).Ino}
}

// ReplacedBinary returns the path that the process was started from, if
// another program is there now.
func ReplacedBinary(pid int) string { return executableOf(pid).replaced(pid) }

func (e executable) replaced(pid int) (path string) {
	if e.Path == "" {
		return ""
	}
	// The path is the process's own if it has a mount namespace.
	for _, candidate := range []string{e.Path, procPath(pid, "root") + e.Path} {
		if _, err := os.Stat(candidate); err == nil {
			if runs(pid, candidate) {
				return ""
			}
			path = e.Path
		}
	}
	return path
}

// runs reports whether the file is the process's binary, or an exact copy such
// as a rollback leaves.
func runs(pid int, path string) bool {
	exe := procPath(pid, "exe")
	running, runningErr := os.Stat(exe)
	current, err := os.Stat(path)
	switch {
	case runningErr != nil || err != nil:
		return false
	case os.SameFile(running, current):
		return true
	case running.Size() != current.Size() || privileges(exe, running) != privileges(path, current):
		return false
	}
	runningHash, runningErr := content.HashFile(exe)
	hash, err := content.HashFile(path)
	return runningErr == nil && err == nil && bytes.Equal(hash, runningHash)
}

// privileges describes what, beside its bytes, a file gives the process that runs it.
func privileges(path string, info os.FileInfo) string {
	var capabilities [64]byte
	_, _ = unix.Getxattr(path, "security.capability", capabilities[:]) // Most files have none.
	stat := info.Sys().(*syscall.Stat_t)
	return fmt.Sprint(stat.Mode, stat.Uid, stat.Gid, capabilities)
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
