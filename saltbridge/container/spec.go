package container

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"saltbridge/saltbridge/run"
)

// Spec says what to run. Its fields mean what they mean to Docker.
type Spec struct {
	// Image is an image ID for Docker, and an image's name for containerd.
	Image string
	// ImageID, if set, is the image that the name must still mean.
	ImageID  string
	Platform string
	// Manifest, if set, is the one of the image's platforms that Docker must use.
	Manifest *ocispec.Descriptor
	// Entrypoint replaces the image's, and drops its command, unless it is nil.
	Entrypoint, Command []string
	// Env holds KEY=value.
	Env                        []string
	User, WorkingDir, Hostname string
	GroupAdd                   []string
	Labels                     map[string]string
	// Secrets names no variable that Env has.
	Secrets run.Secrets
	// Init is nil for the engine's own choice.
	Init *bool

	Mounts []Mount
	// Tmpfs maps a path to its mount options.
	Tmpfs    map[string]string
	Devices  []Device
	ReadOnly bool

	NetworkMode, PIDMode, IPCMode string
	// ExtraHosts holds NAME:ADDRESS.
	DNS, ExtraHosts []string

	Privileged                   bool
	CapAdd, CapDrop, SecurityOpt []string
	Sysctls                      map[string]string

	Memory, MemorySwap, ShmSize, CPUShares, PIDsLimit int64
	CPUSet                                            string
	CPUs                                              float64
	Ulimits                                           []Ulimit
}

// environment returns all variables as KEY=value.
func (s *Spec) environment() []string {
	all, secret := slices.Clone(s.Env), s.Secrets.Variables()
	for _, name := range slices.Sorted(maps.Keys(secret)) {
		all = append(all, name+"="+secret[name])
	}
	return all
}

// Ulimit is a resource limit, such as "nofile". A value of -1 means none.
type Ulimit struct {
	Name string `json:"name"`
	Soft int64  `json:"soft"`
	Hard int64  `json:"hard"`
}

// Device gives the container one of the host's devices.
type Device struct {
	Source string `json:"source"`
	Target string `json:"target"`
	// Access holds some of the letters r, w and m.
	Access string `json:"access"`
}

// ParseDevice reads src[:dest][:access].
func ParseDevice(text string) (Device, error) {
	parts := strings.Split(strings.TrimSpace(text), ":")
	device := Device{Source: parts[0], Access: "rwm"}
	if last := parts[len(parts)-1]; len(parts) > 1 && last != "" && len(last) <= 3 && strings.Trim(last, "rwm") == "" {
		device.Access, parts = last, parts[:len(parts)-1]
	}
	device.Target = parts[len(parts)-1]
	if len(parts) > 2 || !path.IsAbs(device.Source) || !path.IsAbs(device.Target) {
		return Device{}, fmt.Errorf("cannot read %q as src[:dest][:rwm] with absolute paths", text)
	}
	return device, nil
}
