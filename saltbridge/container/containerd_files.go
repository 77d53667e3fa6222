package container

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/pkg/oci"
	continuity "github.com/containerd/continuity/fs"
	"github.com/opencontainers/runtime-spec/specs-go"
)

// This file prepares on the host what Docker prepares by itself.

// nameFiles are the files in /etc that hold the container's name, and resolve others.
var nameFiles = []string{"hostname", "hosts", "resolv.conf"}

func hostname(run *Run, spec *Spec) string {
	if spec.Hostname != "" {
		return spec.Hostname
	}
	if name, err := os.Hostname(); err == nil && spec.NetworkMode == "host" {
		return name
	}
	return run.Name
}

func writeNameFiles(run *Run, spec *Spec) error {
	content := map[string]string{
		"hostname": hostname(run, spec) + "\n",
		"hosts":    "127.0.0.1\tlocalhost " + hostname(run, spec) + "\n::1\tlocalhost\n",
	}
	if spec.NetworkMode == "host" {
		for _, name := range []string{"hosts", "resolv.conf"} {
			text, err := os.ReadFile(filepath.Join("/etc", name))
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			content[name] = string(text) + "\n"
		}
	}
	for _, entry := range spec.ExtraHosts {
		name, address, _ := strings.Cut(entry, ":")
		content["hosts"] += address + "\t" + name + "\n"
	}
	if len(spec.DNS) > 0 {
		content["resolv.conf"] = "nameserver " + strings.Join(spec.DNS, "\nnameserver ") + "\n"
	}
	if err := os.MkdirAll(hostFiles(run), 0o700); err != nil {
		return err
	}
	for _, name := range nameFiles {
		path := filepath.Join(hostFiles(run), name)
		// Whatever the umask, the container's user must be able to read it.
		if err := errors.Join(os.WriteFile(path, []byte(content[name]), 0o644), os.Chmod(path, 0o644)); err != nil {
			return err
		}
	}
	return nil
}

func nameFileMounts(run *Run, spec *Spec) []Mount {
	var mounts []Mount
	for _, name := range nameFiles {
		target := "/etc/" + name
		if !slices.ContainsFunc(spec.Mounts, func(m Mount) bool { return m.Target == target || m.Target == "/etc" }) {
			mounts = append(mounts, Mount{Source: filepath.Join(hostFiles(run), name), Target: target, ReadOnly: spec.ReadOnly})
		}
	}
	return mounts
}

// withVolumes mounts a directory at each VOLUME that the image lacks, or that
// would be read-only. Any other is part of the container's own files.
func (c *containerdEngine) withVolumes(run *Run, volumes map[string]struct{}) oci.SpecOpts {
	return func(ctx context.Context, _ oci.Client, _ *containers.Container, s *oci.Spec) error {
		if len(volumes) == 0 {
			return nil
		}
		root, err := c.mountSnapshot(ctx, run)
		if err != nil {
			return err
		}
		defer root.Close()
		for i, volume := range slices.Sorted(maps.Keys(volumes)) {
			target := filepath.Join("/", volume)
			resolved, err := resolveLinks(target, view{root: root}.readLink)
			needsCopy := err == nil && s.Root.Readonly
			if needsCopy {
				target = resolved
				respellBelow(root, target, s.Mounts)
			}
			if !needsCopy && !errors.Is(err, fs.ErrNotExist) || slices.ContainsFunc(s.Mounts, func(m specs.Mount) bool { return m.Destination == target }) {
				continue
			}
			source := filepath.Join(hostFiles(run), "volume-"+strconv.Itoa(i))
			if err := errors.Join(os.Mkdir(source, 0o755), os.Chmod(source, 0o755)); err != nil {
				return err
			}
			if needsCopy {
				if err := copyVolume(root, target, source); err != nil {
					return fmt.Errorf("cannot copy the volume %s: %w", target, err)
				}
			}
			s.Mounts = append(s.Mounts, specs.Mount{Type: "bind", Source: source, Destination: target, Options: []string{"rbind", "rprivate"}})
		}
		return nil
	}
}

// respellBelow takes the links out of each destination that leads into dir, so
// that a mount at dir is seen to be the same, or to come first.
func respellBelow(root *os.Root, dir string, mounts []specs.Mount) {
	for i, mount := range mounts {
		resolved, err := resolveLinks(mount.Destination, func(name string) (string, error) {
			target, _ := root.Readlink("." + name) // What is missing is made by the runtime.
			return target, nil
		})
		if err == nil && filepath.IsLocal(relative(dir, resolved)) {
			mounts[i].Destination = resolved
		}
	}
}

func copyVolume(root *os.Root, name, destination string) error {
	dir, err := root.OpenFile("."+name, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	// The snapshot's mount is detached, and has no other path.
	return continuity.CopyDir(destination, fmt.Sprintf("/proc/self/fd/%d/", dir.Fd()))
}

func hostFiles(run *Run) string { return filepath.Join(run.Dir, "mounts") }

func removeHostFiles(run *Run) error {
	// A orphan's directory is not known; it goes with its job's record.
	if run.Dir == "" {
		return nil
	}
	return os.RemoveAll(hostFiles(run))
}
