package container

import (
	"fmt"
	"os/exec"
	"strings"
)

// initTarget lies in memory, so that it leaves no trace in the container's files.
const initTarget = "/dev/init"

// initPrograms are statically linked, and so run in any image.
var initPrograms = []string{"docker-init", "/usr/libexec/docker/docker-init", "tini-static", "catatonit"}

func wantsInit(spec *Spec) bool { return spec.Init != nil && *spec.Init }

// findInit returns the program to run as process 1, since containerd brings none.
func findInit() (string, error) {
	for _, name := range initPrograms {
		if program, err := exec.LookPath(name); err == nil {
			return program, nil
		}
	}
	return "", fmt.Errorf("init is %w on containerd unless this host has one of %s; install the package tini or catatonit",
		ErrUnsupported, strings.Join(initPrograms, ", "))
}

// withInit returns a spec that runs its command line under the init program.
func withInit(spec *Spec, commandLine []string) (*Spec, error) {
	program, err := findInit()
	if err != nil {
		return nil, err
	}
	wrapped := *spec
	wrapped.Entrypoint, wrapped.Command = []string{initTarget, "--"}, commandLine
	wrapped.Mounts = append([]Mount{{Source: program, Target: initTarget, ReadOnly: true}}, spec.Mounts...)
	return &wrapped, nil
}
