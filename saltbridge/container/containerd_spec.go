package container

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/contrib/seccomp"
	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/pkg/cap"
	"github.com/containerd/containerd/v2/pkg/oci"
	imagespec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/opencontainers/runtime-spec/specs-go"
)

const (
	noSeccomp       = "seccomp=unconfined"
	noNewPrivileges = "no-new-privileges"
	// cpuPeriod is the scheduler's usual one, in microseconds.
	cpuPeriod = 100_000
)

// securityOptions gives one spelling to each that Docker reads.
func securityOptions(spec *Spec) (options []string) {
	for _, option := range spec.SecurityOpt {
		option = strings.Replace(option, ":", "=", 1)
		if option != noNewPrivileges+"=false" {
			options = append(options, strings.TrimSuffix(option, "=true"))
		}
	}
	return options
}

func (c *containerdEngine) Check(spec *Spec) error {
	var problems []error
	allow := func(argument, value string, choices ...string) {
		if value != "" && !slices.Contains(choices, value) {
			problems = append(problems, fmt.Errorf("%s %q is %w on containerd; use %s", argument, value, ErrUnsupported, strings.Join(choices, " or ")))
		}
	}
	allow("network_mode", spec.NetworkMode, "host", "none")
	allow("pid_mode", spec.PIDMode, "host")
	allow("ipc_mode", spec.IPCMode, "host", "private")
	for _, option := range securityOptions(spec) {
		allow("security_opt", option, noSeccomp, noNewPrivileges)
	}
	// Nothing confines these containers by SELinux, so z and Z need no action.
	for _, mount := range spec.Mounts {
		allow("the bind option", mount.Label, "z", "Z")
		if mount.IsVolume() {
			problems = append(problems, fmt.Errorf("the named volume %q is %w on containerd, which has none; bind an absolute path of the host", mount.Source, ErrUnsupported))
		}
	}
	if wantsInit(spec) {
		_, err := findInit()
		problems = append(problems, err)
	}
	for _, name := range capabilityNames(slices.Concat(spec.CapAdd, spec.CapDrop)) {
		if name != allCapabilities && !slices.Contains(cap.Known(), name) {
			problems = append(problems, fmt.Errorf("the capability %s is unknown, and so %w", name, ErrUnsupported))
		}
	}
	return errors.Join(problems...)
}

// specOptions builds the runtime's configuration as Docker would.
func specOptions(run *Run, spec *Spec, image containerd.Image, config imagespec.ImageConfig) []oci.SpecOpts {
	options := []oci.SpecOpts{
		oci.WithImageConfig(image),
		oci.WithProcessArgs(commandLine(spec, config)...),
		oci.WithHostname(hostname(run, spec)),
		oci.WithEnv(spec.environment()),
		oci.WithDefaultUnixDevices,
		oci.WithoutRunMount,
		oci.WithMounts(ociMounts(run, spec)),
		func(_ context.Context, _ oci.Client, _ *containers.Container, s *oci.Spec) error {
			setPlainFields(s, spec)
			return nil
		},
	}
	add := func(wanted bool, more ...oci.SpecOpts) {
		if wanted {
			options = append(options, more...)
		}
	}
	variables := slices.Concat(config.Env, spec.environment())
	add(!hasVariable(variables, "PATH"), oci.WithDefaultPathEnv)
	add(!hasVariable(variables, "HOSTNAME"), oci.WithEnv([]string{"HOSTNAME=" + hostname(run, spec)}))
	add(spec.User != "", oci.WithUser(spec.User))
	add(spec.User != "" && !strings.Contains(spec.User, ":"), oci.WithAdditionalGIDs(spec.User))
	add(len(spec.GroupAdd) > 0, oci.WithAppendAdditionalGroups(spec.GroupAdd...))
	add(spec.NetworkMode == "host", oci.WithHostNamespace(specs.NetworkNamespace))
	add(spec.PIDMode == "host", oci.WithHostNamespace(specs.PIDNamespace))
	add(spec.IPCMode == "host", oci.WithHostNamespace(specs.IPCNamespace))
	add(spec.Memory > 0, oci.WithMemoryLimit(uint64(spec.Memory)))
	add(spec.MemorySwap != 0, oci.WithMemorySwap(spec.MemorySwap))
	add(spec.ShmSize > 0, oci.WithDevShmSize((spec.ShmSize+1023)/1024))
	add(spec.CPUShares > 0, oci.WithCPUShares(uint64(spec.CPUShares)))
	add(spec.CPUs > 0, oci.WithCPUCFS(int64(math.Round(spec.CPUs*cpuPeriod)), cpuPeriod))
	add(spec.CPUSet != "", oci.WithCPUs(spec.CPUSet))
	add(spec.PIDsLimit > 0, oci.WithPidsLimit(spec.PIDsLimit))
	for _, device := range spec.Devices {
		options = append(options, oci.WithDevices(device.Source, device.Target, device.Access))
	}
	return append(options, privilegeOptions(spec)...)
}

func hasVariable(variables []string, name string) bool {
	return slices.ContainsFunc(variables, func(variable string) bool { return strings.HasPrefix(variable, name+"=") })
}

func commandLine(spec *Spec, image imagespec.ImageConfig) []string {
	switch {
	case spec.Entrypoint != nil:
		return slices.Concat(spec.Entrypoint, spec.Command)
	case len(spec.Command) > 0:
		return slices.Concat(image.Entrypoint, spec.Command)
	}
	return slices.Concat(image.Entrypoint, image.Cmd)
}

func setPlainFields(s *oci.Spec, spec *Spec) {
	s.Process.Cwd = cmp.Or(spec.WorkingDir, s.Process.Cwd)
	s.Process.NoNewPrivileges = slices.Contains(securityOptions(spec), noNewPrivileges)
	// The engine's limits apply, instead of 1024 open files.
	s.Process.Rlimits = nil
	for _, limit := range spec.Ulimits {
		// As an unsigned number, -1 is the kernel's infinity.
		s.Process.Rlimits = append(s.Process.Rlimits, specs.POSIXRlimit{
			Type: "RLIMIT_" + strings.ToUpper(limit.Name), Soft: uint64(limit.Soft), Hard: uint64(limit.Hard),
		})
	}
	s.Root.Readonly = spec.ReadOnly
	s.Linux.Sysctl = spec.Sysctls
	for _, mount := range spec.Mounts {
		switch {
		case strings.HasSuffix(mount.Propagation, "shared"):
			s.Linux.RootfsPropagation = "rshared"
		case strings.HasSuffix(mount.Propagation, "slave"):
			s.Linux.RootfsPropagation = cmp.Or(s.Linux.RootfsPropagation, "rslave")
		}
	}
}

const allCapabilities = "CAP_ALL"

func capabilityNames(names []string) []string {
	var full []string
	for _, name := range names {
		full = append(full, "CAP_"+strings.TrimPrefix(strings.ToUpper(name), "CAP_"))
	}
	return full
}

func privilegeOptions(spec *Spec) []oci.SpecOpts {
	if spec.Privileged {
		return []oci.SpecOpts{oci.WithPrivileged, oci.WithAllDevicesAllowed, oci.WithHostDevices}
	}
	added, dropped := capabilityNames(spec.CapAdd), capabilityNames(spec.CapDrop)
	var options []oci.SpecOpts
	switch {
	case slices.Contains(added, allCapabilities):
		options = append(options, oci.WithAllCurrentCapabilities, oci.WithDroppedCapabilities(dropped))
	case slices.Contains(dropped, allCapabilities):
		options = append(options, oci.WithCapabilities(added))
	default:
		options = append(options, oci.WithDroppedCapabilities(dropped), oci.WithAddedCapabilities(added))
	}
	// The profile depends on the capabilities, so it comes last.
	if !slices.Contains(securityOptions(spec), noSeccomp) {
		options = append(options, seccomp.WithDefaultProfile())
	}
	return options
}

func ociMounts(run *Run, spec *Spec) []specs.Mount {
	var mounts []specs.Mount
	for _, mount := range slices.Concat(nameFileMounts(run, spec), spec.Mounts) {
		options := []string{"rbind", cmp.Or(mount.Propagation, "rprivate"), "rw"}
		if mount.ReadOnly {
			options[2] = "ro"
		}
		mounts = append(mounts, specs.Mount{Type: "bind", Source: mount.Source, Destination: mount.Target, Options: options})
	}
	for _, target := range slices.Sorted(maps.Keys(spec.Tmpfs)) {
		options := strings.FieldsFunc("noexec,nosuid,nodev,"+spec.Tmpfs[target], func(r rune) bool { return r == ',' })
		mounts = append(mounts, specs.Mount{Type: "tmpfs", Source: "tmpfs", Destination: target, Options: options})
	}
	return mounts
}

// withParentsFirst keeps a mount from hiding those below it.
func withParentsFirst(_ context.Context, _ oci.Client, _ *containers.Container, s *oci.Spec) error {
	slices.SortStableFunc(s.Mounts, func(a, b specs.Mount) int {
		return strings.Count(a.Destination, "/") - strings.Count(b.Destination, "/")
	})
	return nil
}
