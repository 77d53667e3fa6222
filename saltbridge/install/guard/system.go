// Package guard says which paths belong to the operating system, and predicts
// what the kernel would refuse.
package guard

import (
	"path/filepath"
	"slices"

	"saltbridge/saltbridge/install/disk"
)

// layoutDirs hold the links that the system itself is found through, such as
// /bin, /usr/sbin and /var/run.
var layoutDirs = []string{"/", "/usr", "/usr/local", "/var"}

// IsShared reports whether a path below a destination lies among the files of
// other software. Any other destination is taken to be one program's own.
func IsShared(destination, path string) bool {
	switch {
	case filepath.Dir(destination) == "/", destination == "/usr/local", destination == "/var/lib":
		return true
	case disk.Within(path, "/usr/local"):
		return false
	}
	return disk.Within(path, "/usr") || disk.Within(path, "/etc")
}

// InLayoutDir reports whether a resolved path lies directly in /, /usr, /usr/local or /var.
func InLayoutDir(path string) bool {
	return slices.ContainsFunc(layoutDirs, func(dir string) bool { return disk.SameDir(dir, filepath.Dir(path)) })
}
