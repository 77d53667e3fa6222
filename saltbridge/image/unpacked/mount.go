// Package unpacked mounts the layers that a runtime has unpacked, and reads them as an image.
package unpacked

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/containerd/v2/core/mount"
	"golang.org/x/sys/unix"
)

const readOnly = unix.MS_RDONLY | unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

// Mount mounts an unpacked image read-only, so that the kernel applies
// its layers just as it does for a container. The mount is made on top of dir
// in a namespace that ends at once. It then lives only through the returned
// root: nobody else sees it, and it goes with the process, however that ends.
func Mount(m mount.Mount, dir string) (root *os.Root, err error) {
	// In a user namespace, overlayfs marks directories in a way that depends on how it was mounted.
	if ids, err := os.ReadFile("/proc/self/uid_map"); err != nil ||
		!slices.Equal(strings.Fields(string(ids)), []string{"0", "0", "4294967295"}) {
		if m.Type == "overlay" && !slices.Contains(m.Options, "userxattr") {
			return nil, errors.New("layers cannot be stacked in a user namespace")
		}
	}
	onDisposableThread(func() {
		if err = unix.Unshare(unix.CLONE_NEWNS); err == nil {
			err = unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
		}
		if err == nil {
			err = mountAt(m, dir)
		}
		if err == nil {
			root, err = os.OpenRoot(dir)
		}
	})
	if err != nil {
		return nil, fmt.Errorf("the unpacked layers cannot be mounted: %w", err)
	}
	return root, nil
}

// onDisposableThread runs work on a thread that ends with it.
func onDisposableThread(work func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			work()
			return
		}
		// The main thread never ends, and /proc/self shows its mounts. Holding it
		// sends the next attempt elsewhere.
		defer runtime.UnlockOSThread()
		onDisposableThread(work)
	}()
	<-done
}

func mountAt(m mount.Mount, dir string) error {
	if m.Type == "bind" {
		return unix.Mount(m.Source, dir, "", unix.MS_BIND, "")
	}
	var options, layers []string
	for _, option := range m.Options {
		if list, ok := strings.CutPrefix(option, "lowerdir="); ok {
			layers = strings.Split(list, ":")
		} else if option != "ro" {
			options = append(options, option)
		}
	}
	if m.Type != "overlay" {
		return unix.Mount(m.Source, dir, m.Type, readOnly, strings.Join(options, ","))
	}
	return mountOverlay(layers, options, dir)
}

// mountOverlay names the layers by descriptor, since the paths of many would
// not fit in the options.
func mountOverlay(layers, options []string, dir string) error {
	var names []string
	var opened []*os.File
	defer func() {
		for _, layer := range opened {
			layer.Close()
		}
	}()
	add := func(path string) error {
		layer, err := os.Open(path)
		if err == nil {
			opened, names = append(opened, layer), append(names, strconv.Itoa(int(layer.Fd())))
		}
		return err
	}
	for _, path := range layers {
		if err := add(path); err != nil {
			return err
		}
	}
	// overlayfs wants two layers at least.
	if len(layers) == 1 {
		if err := errors.Join(unix.Mount("tmpfs", dir, "tmpfs", readOnly, ""), add(dir)); err != nil {
			return err
		}
	}
	if err := unix.Chdir("/proc/self/fd"); err != nil {
		return err
	}
	return unix.Mount("overlay", dir, "overlay", readOnly, strings.Join(append(options, "lowerdir="+strings.Join(names, ":")), ","))
}
