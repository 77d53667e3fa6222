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

// systemTrees hold the distribution's own files, but for /usr/local.
var systemTrees = []string{"/usr", "/etc", "/bin", "/sbin", "/lib", "/lib64", "/boot"}

var essentialNames = []string{"bin", "sbin", "lib", "lib32", "lib64", "libx32", "run", "lock"}

// IsShared reports whether a path below a destination lies among the files of
// other software. Any other destination is taken to be one program's own.
func IsShared(destination, path string) bool {
	return filepath.Dir(destination) == "/" || destination == "/usr/local" || destination == "/var/lib" || inSystemTree(path)
}

func inSystemTree(path string) bool {
	holds := func(tree string) bool { return disk.Within(path, tree) }
	return slices.ContainsFunc(systemTrees, holds) && !holds("/usr/local")
}

// IsSystemLink reports whether a link at a resolved path is the system's,
// whatever the destination. One in /var/lib leads to a service's data disk.
func IsSystemLink(path string) bool {
	return InLayoutDir(path) || inSystemTree(path) || disk.SameDir("/var/lib", filepath.Dir(path))
}

// IsEssentialLink reports whether a resolved path is a link that programs are
// started through. The host needs it, whoever made it.
func IsEssentialLink(path string) bool {
	return slices.Contains(essentialNames, filepath.Base(path)) && InLayoutDir(path) && disk.IsLink(path) && disk.LeadsToDir(path)
}

// IsMergedUsrLink reports whether a link leads into the usr beside it, as bin
// and lib do in the root of a system, wherever that is mounted.
func IsMergedUsrLink(path string) bool {
	target, err := disk.Resolve(path)
	return err == nil && disk.Within(target, filepath.Join(filepath.Dir(path), "usr"))
}

// InLayoutDir reports whether a resolved path lies directly in /, /usr, /usr/local or /var.
func InLayoutDir(path string) bool {
	return slices.ContainsFunc(layoutDirs, func(dir string) bool { return disk.SameDir(dir, filepath.Dir(path)) })
}
