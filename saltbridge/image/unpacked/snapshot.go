package unpacked

import (
	"fmt"
	"os"
	"strings"

	"github.com/containerd/containerd/v2/core/mount"
)

// MountSnapshot gives a read-only view of the files of a container that has
// exited. It covers dir, but only for itself.
func MountSnapshot(mounts []mount.Mount, dir string) (*os.Root, error) {
	if len(mounts) != 1 {
		return nil, fmt.Errorf("the snapshot needs %d mounts", len(mounts))
	}
	view := mounts[0]
	if view.Type == "overlay" {
		var upper, lower string
		view.Options = nil
		for _, option := range mounts[0].Options {
			switch key, value, _ := strings.Cut(option, "="); key {
			case "upperdir":
				upper = value
			case "lowerdir":
				lower = value
			case "workdir", "volatile":
			default:
				view.Options = append(view.Options, option)
			}
		}
		view.Options = append(view.Options, "lowerdir="+upper+":"+lower)
	}
	return Mount(view, dir)
}
