package container

import (
	"fmt"

	"github.com/docker/docker/api/types/container"
)

func (d *dockerEngine) Check(spec *Spec) error {
	for _, mount := range spec.Mounts {
		if mount.Label == "O" {
			return fmt.Errorf("cannot bind %s: the option O is %w by Docker", mount.Source, ErrUnsupported)
		}
	}
	return nil
}

func dockerConfig(run *Run, spec *Spec) (*container.Config, *container.HostConfig) {
	config := &container.Config{
		Image:      spec.Image,
		Entrypoint: spec.Entrypoint,
		Cmd:        spec.Command,
		Env:        spec.Env,
		User:       spec.User,
		WorkingDir: spec.WorkingDir,
		Hostname:   spec.Hostname,
		Labels:     run.labels(spec),
		// An engine that shuts down stops its containers. A command that handled
		// the signal and exited 0 would pass for one that had finished.
		StopSignal: "SIGKILL",
	}
	if spec.Entrypoint != nil && len(spec.Entrypoint) == 0 {
		config.Entrypoint = []string{""}
	}
	host := &container.HostConfig{
		// The engine's own choice may rotate or drop lines, or be unreadable.
		// The driver "local" loses the line break after a long line.
		LogConfig: container.LogConfig{Type: "json-file", Config: map[string]string{
			"max-size": "1p", "max-file": "1", "compress": "false", "mode": "blocking",
		}},
		GroupAdd:       spec.GroupAdd,
		Tmpfs:          spec.Tmpfs,
		ReadonlyRootfs: spec.ReadOnly,
		NetworkMode:    container.NetworkMode(spec.NetworkMode),
		PidMode:        container.PidMode(spec.PIDMode),
		IpcMode:        container.IpcMode(spec.IPCMode),
		DNS:            spec.DNS,
		ExtraHosts:     spec.ExtraHosts,
		Privileged:     spec.Privileged,
		CapAdd:         spec.CapAdd,
		CapDrop:        spec.CapDrop,
		SecurityOpt:    spec.SecurityOpt,
		Sysctls:        spec.Sysctls,
		ShmSize:        spec.ShmSize,
		Resources: container.Resources{
			Memory:     spec.Memory,
			MemorySwap: spec.MemorySwap,
			CPUShares:  spec.CPUShares,
			CpusetCpus: spec.CPUSet,
		},
	}
	if spec.PIDsLimit != 0 {
		host.PidsLimit = &spec.PIDsLimit
	}
	for _, mount := range spec.Mounts {
		host.Binds = append(host.Binds, mount.String())
	}
	for _, device := range spec.Devices {
		host.Devices = append(host.Devices, container.DeviceMapping{
			PathOnHost: device.Source, PathInContainer: device.Target, CgroupPermissions: device.Access,
		})
	}
	return config, host
}
