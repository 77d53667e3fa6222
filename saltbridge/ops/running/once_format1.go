package running

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"saltbridge/saltbridge/container"
)

// A once record of format 1 is filed under a hash of the JSON below. The names
// in it are those that Go's fields had, and must never change.

// format1Arguments are all that such a record can have covered.
var format1Arguments = strings.Fields(`success_retcodes collect collect_on_failure command entrypoint environment user
	group_add working_dir hostname labels binds tmpfs devices read_only network_mode pid_mode ipc_mode dns extra_hosts
	privileged cap_add cap_drop security_opt sysctls mem_limit memswap_limit shm_size cpu_shares cpuset_cpus pids_limit
	focus skip results_dir`)

// Format1Token returns "" for a run with an argument that format 1 did not know.
func (o *Once) Format1Token(spec container.Spec, imageID string, task map[string]any, more ...any) string {
	for name := range o.Work {
		if !slices.Contains(format1Arguments, name) {
			return ""
		}
	}
	parts := []any{format1Spec(spec), imageID, o.Run.Function, o.Run.Name, withoutZeros(task)}
	return o.Store.Digest(append(parts, more...)...)
}

func format1Spec(s container.Spec) map[string]any {
	type mount struct {
		Source, Target     string
		ReadOnly           bool
		Label, Propagation string
	}
	type device struct{ Source, Target, Access string }
	var mounts []mount
	for _, m := range s.Mounts {
		mounts = append(mounts, mount{m.Source, m.Target, m.ReadOnly, m.Label, m.Propagation})
	}
	var devices []device
	for _, d := range s.Devices {
		devices = append(devices, device{d.Source, d.Target, d.Access})
	}
	return withoutZeros(map[string]any{
		"Entrypoint": s.Entrypoint, "Command": s.Command, "Env": s.Env,
		"User": s.User, "WorkingDir": s.WorkingDir, "Hostname": s.Hostname, "GroupAdd": s.GroupAdd, "Labels": s.Labels,
		"Mounts": mounts, "Tmpfs": s.Tmpfs, "Devices": devices, "ReadOnly": s.ReadOnly,
		"NetworkMode": s.NetworkMode, "PIDMode": s.PIDMode, "IPCMode": s.IPCMode, "DNS": s.DNS, "ExtraHosts": s.ExtraHosts,
		"Privileged": s.Privileged, "CapAdd": s.CapAdd, "CapDrop": s.CapDrop, "SecurityOpt": s.SecurityOpt, "Sysctls": s.Sysctls,
		"Memory": s.Memory, "MemorySwap": s.MemorySwap, "ShmSize": s.ShmSize,
		"CPUShares": s.CPUShares, "PIDsLimit": s.PIDsLimit, "CPUSet": s.CPUSet,
	})
}

func withoutZeros(fields map[string]any) map[string]any {
	maps.DeleteFunc(fields, func(_ string, value any) bool { return reflect.ValueOf(value).IsZero() })
	return fields
}
