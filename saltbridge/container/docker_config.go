package container

import (
	"fmt"
	"math"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
)

func (d *dockerEngine) Check(spec *Spec) error {
	for _, bind := range spec.Mounts {
		if bind.Label == "O" {
			return fmt.Errorf("cannot bind %s: the option O is %w by Docker", bind.Source, ErrUnsupported)
		}
	}
	return nil
}

func dockerConfig(run *Run, spec *Spec) (*container.Config, *container.HostConfig) {
	config := &container.Config{
		Image:      spec.Image,
		Entrypoint: spec.Entrypoint,
		Cmd:        spec.Command,
		Env:        spec.environment(),
		User:       spec.User,
		WorkingDir: spec.WorkingDir,
		Hostname:   spec.Hostname,
		Labels:     run.labels(spec),
		// An engine that shuts down stops its containers. A command that handled
		// the signal and exited 0 would pass for one that had finished.
		StopSignal: "SIGKILL",
	}
	if spec.Secrets.Stdin != "" {
		config.AttachStdin, config.OpenStdin, config.StdinOnce = true, true, true
	}
	if spec.Entrypoint != nil && len(spec.Entrypoint) == 0 {
		config.Entrypoint = []string{""}
	}
	host := &container.HostConfig{
		// The relay saves the output. Docker's copy would be unmasked and unbounded.
		LogConfig:      container.LogConfig{Type: "none"},
		Init:           spec.Init,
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
			// Unlike NanoCPUs, a quota may exceed the host's CPUs, as on containerd. The period is the default.
			CPUQuota: int64(math.Round(spec.CPUs * cpuPeriod)),
		},
	}
	if spec.PIDsLimit != 0 {
		host.PidsLimit = &spec.PIDsLimit
	}
	for _, limit := range spec.Ulimits {
		host.Ulimits = append(host.Ulimits, &container.Ulimit{Name: limit.Name, Soft: limit.Soft, Hard: limit.Hard})
	}
	for _, device := range spec.Devices {
		host.Devices = append(host.Devices, container.DeviceMapping{
			PathOnHost: device.Source, PathInContainer: device.Target, CgroupPermissions: device.Access,
		})
	}
	return config, host
}

// binds has an engine on another host check the sources that this process
// cannot see. Docker creates a missing one for a bind, but refuses a mount.
func (d *dockerEngine) binds(spec *Spec) (binds []string, mounts []mount.Mount) {
	for _, bind := range spec.Mounts {
		if !d.isRemote() || !bind.ReadOnly || bind.IsVolume() || bind.Label != "" {
			binds = append(binds, bind.String())
			continue
		}
		mounts = append(mounts, mount.Mount{
			Type: mount.TypeBind, Source: bind.Source, Target: bind.Target, ReadOnly: true,
			BindOptions: &mount.BindOptions{Propagation: mount.Propagation(bind.Propagation)},
		})
	}
	return binds, mounts
}
