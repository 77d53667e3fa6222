package running

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"saltbridge/saltbridge/config"
	"saltbridge/saltbridge/container"
	"saltbridge/saltbridge/ops/arg"
	"saltbridge/saltbridge/run"
)

// The kernel hands out no less than a hundredth of a CPU, and knows of no more than this many.
const (
	minCPUs = 0.01
	maxCPUs = 8192
)

// ContainerArgs have the names and meanings of Salt's docker_container.run.
type ContainerArgs struct {
	Command     arg.Command     `arg:"command" help:"The command, or the entry point's arguments. A list is passed as it is; text is split into words by the shell's quoting rules. No shell reads either."`
	Entrypoint  arg.Command     `arg:"entrypoint" help:"Replaces the image's entry point, and drops its command. An empty list clears it."`
	Environment arg.Environment `arg:"environment" help:"Variables, on top of the image's."`
	User        arg.Word        `arg:"user" help:"The user to run as: a name or number, with an optional :GROUP. In YAML, quote UID:GID, or 33:33 becomes the number 2013."`
	GroupAdd    []arg.Word      `arg:"group_add" help:"More groups for that user."`
	WorkingDir  string          `arg:"working_dir,path,inside" help:"The command's working directory."`
	Hostname    string          `arg:"hostname" help:"The container's host name."`
	Labels      arg.Pairs       `arg:"labels" help:"The container's labels, beside saltbridge's own."`
	Init        *bool           `arg:"init" help:"Run the command under an init process, which passes signals on and reaps orphans."`
	arg.SecretArgs

	Binds    Binds        `arg:"binds" help:"Host paths or, on Docker, named volumes to mount. Options are ro, rw, z, Z, nocopy and a propagation such as rslave. A missing source is an error if it is read-only, and is created otherwise."`
	Tmpfs    arg.Tmpfs    `arg:"tmpfs" help:"Paths to mount in memory, each with its mount options."`
	Devices  []arg.Device `arg:"devices" help:"Host devices to pass on."`
	ReadOnly bool         `arg:"read_only" help:"Make the image's files read-only."`

	NetworkMode string    `arg:"network_mode" help:"host, none or, on Docker, any of its networks. When unset: Docker's bridge, and none on containerd."`
	PIDMode     string    `arg:"pid_mode" help:"host, to see the host's processes."`
	IPCMode     string    `arg:"ipc_mode" help:"host, to share the host's IPC objects."`
	DNS         []string  `arg:"dns" help:"The addresses of name servers."`
	ExtraHosts  arg.Hosts `arg:"extra_hosts" help:"Entries for /etc/hosts."`

	Privileged  bool      `arg:"privileged" help:"Give it all capabilities and the host's devices."`
	CapAdd      []string  `arg:"cap_add" help:"Capabilities to add, such as NET_ADMIN, or ALL."`
	CapDrop     []string  `arg:"cap_drop" help:"Capabilities to drop, or ALL."`
	SecurityOpt []string  `arg:"security_opt" help:"Docker's security options. containerd takes seccomp=unconfined and no-new-privileges."`
	Sysctls     arg.Pairs `arg:"sysctls" help:"Kernel settings of the container's own namespaces."`

	MemLimit     config.Size `arg:"mem_limit" help:"The most memory it may use, as in 512m."`
	MemswapLimit arg.Swap    `arg:"memswap_limit" help:"The most memory and swap together; -1 allows any amount of swap."`
	ShmSize      config.Size `arg:"shm_size" help:"The size of /dev/shm."`
	CPUShares    int64       `arg:"cpu_shares" help:"Its weight when CPUs are scarce; 1024 is normal."`
	CpusetCPUs   arg.Word    `arg:"cpuset_cpus" help:"The CPUs it may use, as in 0-3."`
	PidsLimit    int64       `arg:"pids_limit" help:"The most processes it may have."`
	CPUs         float64     `arg:"cpus" help:"How many CPUs' time it may use, as in 1.5."`
	Ulimits      ulimitsArg  `arg:"ulimits" help:"Resource limits, as in nofile=1024:4096; -1 means none."`
	LogLimit     config.Size `arg:"log_limit" help:"The most that is saved of each stream; beyond it the middle is dropped. When unset: 256m."`

	StopSignal  arg.Word      `arg:"stop_signal" default:"SIGTERM" help:"What is sent at a timeout or a cancel."`
	StopTimeout time.Duration `arg:"stop_timeout" default:"2s" help:"How long after that it is killed; at most 30s."`
}

// check refuses what no runtime would take, so that a dry run does too.
func (a *ContainerArgs) check() error {
	signal := "SIG" + strings.TrimPrefix(strings.ToUpper(string(a.StopSignal)), "SIG")
	if number, err := strconv.Atoi(string(a.StopSignal)); err == nil {
		signal = unix.SignalName(unix.Signal(number))
	}
	switch {
	case unix.SignalNum(signal) == 0:
		return fmt.Errorf("stop_signal %q is not a signal", a.StopSignal)
	case a.StopTimeout > container.MaxStopTimeout:
		return fmt.Errorf("stop_timeout is more than %v", container.MaxStopTimeout)
	case a.CPUShares < 0 || a.PidsLimit < -1:
		return errors.New("cpu_shares and pids_limit cannot be negative")
	case a.CPUs != 0 && (a.CPUs < minCPUs || a.CPUs > maxCPUs || math.IsNaN(a.CPUs)):
		return fmt.Errorf("cpus: want a number from %v to %v, got %v", minCPUs, maxCPUs, a.CPUs)
	case a.LogLimit != 0 && a.LogLimit < run.MinLogLimit:
		return fmt.Errorf("log_limit: want at least %dk", run.MinLogLimit>>10)
	}
	if err := a.CheckSecrets(a.Environment); err != nil {
		return err
	}
	a.StopSignal = arg.Word(signal)
	for _, address := range a.DNS {
		if _, err := netip.ParseAddr(address); err != nil {
			return fmt.Errorf("dns: %q is not an IP address", address)
		}
	}
	targets := slices.Collect(maps.Keys(a.Tmpfs))
	for _, bind := range a.Binds {
		targets = append(targets, bind.Target)
	}
	for i, target := range targets {
		if !path.IsAbs(target) || strings.Contains(target, ":") {
			return fmt.Errorf("tmpfs: want a map of absolute paths to options, as in {/run: size=1m}; got %q", target)
		}
		if slices.Contains(targets[:i], target) {
			return fmt.Errorf("two things are mounted at %s", target)
		}
	}
	return nil
}

// Spec lacks the secrets, which take reading files.
func (a *ContainerArgs) Spec() container.Spec {
	spec := container.Spec{
		Entrypoint: a.Entrypoint, Command: a.Command, Env: a.Environment.Pairs(),
		User: string(a.User), WorkingDir: a.WorkingDir, Hostname: a.Hostname, Labels: a.Labels,
		Mounts: a.Binds.Mounts(), Tmpfs: a.Tmpfs, ReadOnly: a.ReadOnly,
		NetworkMode: a.NetworkMode, PIDMode: a.PIDMode, IPCMode: a.IPCMode, DNS: a.DNS, ExtraHosts: a.ExtraHosts,
		Privileged: a.Privileged, CapAdd: a.CapAdd, CapDrop: a.CapDrop, SecurityOpt: a.SecurityOpt, Sysctls: a.Sysctls,
		Memory: int64(a.MemLimit), MemorySwap: int64(a.MemswapLimit), ShmSize: int64(a.ShmSize),
		CPUShares: a.CPUShares, CPUSet: string(a.CpusetCPUs), PIDsLimit: a.PidsLimit,
		CPUs: a.CPUs, Ulimits: a.Ulimits, Init: a.Init,
	}
	for _, group := range a.GroupAdd {
		spec.GroupAdd = append(spec.GroupAdd, string(group))
	}
	for _, device := range a.Devices {
		spec.Devices = append(spec.Devices, device.Device)
	}
	return spec
}
