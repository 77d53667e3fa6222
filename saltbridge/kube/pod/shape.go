package pod

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"saltbridge/saltbridge/container"
)

// Shape says what pod to run.
type Shape struct {
	Override map[string]any
	// The rest is forced on the first container, where it is not nil or empty.
	Image         string
	PullPolicy    corev1.PullPolicy
	Command, Args []string
	Environment   map[string]string
	HostPaths     []container.Mount
	// Tools fill a volume that every container has at ToolsMount.
	Tools      []Tool
	ToolsMount string
}

// Tool is one init container. It copies Source to the file Name, or runs Command.
type Tool struct {
	Name, Image, Source string
	Command             []string
}

// Manifest builds the pod. It still lacks a name: see Run.
func (s Shape) Manifest() (*corev1.Pod, error) {
	pod, err := s.build(readMode)
	if err != nil {
		return nil, err
	}
	forbidEscalation(pod, &pod.Spec.Containers[0])
	for i := range s.Tools {
		forbidEscalation(pod, &pod.Spec.InitContainers[i])
	}
	return pod, nil
}

// TokenManifest builds the pod from which a once record of format 1 has its
// token. It is never run, and must never change: put new steps in Manifest.
func (s Shape) TokenManifest() (*corev1.Pod, error) { return s.build(readModeAsDecimal) }

// forbidEscalation restores the default that an override's list of containers
// replaces, unless the container has a setting that contradicts it.
func forbidEscalation(pod *corev1.Pod, target *corev1.Container) {
	security := cmp.Or(target.SecurityContext, &corev1.SecurityContext{})
	isAdmin := func(capability corev1.Capability) bool {
		return strings.TrimPrefix(strings.ToUpper(string(capability)), "CAP_") == "SYS_ADMIN"
	}
	switch {
	case security.AllowPrivilegeEscalation != nil:
	case security.Privileged != nil && *security.Privileged:
	case security.Capabilities != nil && slices.ContainsFunc(security.Capabilities.Add, isAdmin):
	case pod.Spec.OS != nil && pod.Spec.OS.Name == corev1.Windows:
	default:
		security.AllowPrivilegeEscalation = new(false)
		target.SecurityContext = security
	}
}

func (s Shape) build(mode modeReader) (*corev1.Pod, error) {
	pod, err := overriddenPod(s.Override, mode)
	if err != nil {
		return nil, fmt.Errorf("cannot use the override: %w", err)
	}
	s.shapeMain(&pod.Spec)
	if err := s.addHostPaths(&pod.Spec); err != nil {
		return nil, err
	}
	return pod, s.addTools(&pod.Spec)
}

func (s Shape) shapeMain(spec *corev1.PodSpec) {
	main := &spec.Containers[0]
	if main.Name == "" {
		main.Name = freeContainerName(spec, mainContainerName)
	}
	main.Image = s.Image
	main.ImagePullPolicy = cmp.Or(s.PullPolicy, main.ImagePullPolicy, corev1.PullIfNotPresent)
	if s.Command != nil {
		main.Command = literals(s.Command)
	}
	if s.Args != nil {
		main.Args = literals(s.Args)
	}
	var environment []corev1.EnvVar
	for _, name := range slices.Sorted(maps.Keys(s.Environment)) {
		environment = append(environment, corev1.EnvVar{Name: name, Value: literal(s.Environment[name])})
	}
	prependVariables(main, environment)
}

// prependVariables puts ours first, so that the override's values can refer to them.
func prependVariables(target *corev1.Container, variables []corev1.EnvVar) {
	ours := map[string]bool{}
	for _, variable := range variables {
		ours[variable.Name] = true
	}
	target.Env = append(variables, slices.DeleteFunc(target.Env, func(v corev1.EnvVar) bool { return ours[v.Name] })...)
}

// literal keeps the kubelet from expanding $(NAME), and from halving $$.
func literal(text string) string {
	var escaped strings.Builder
	for i := range len(text) {
		if rest := text[i:]; strings.HasPrefix(rest, "$$") || strings.HasPrefix(rest, "$(") {
			escaped.WriteByte('$')
		}
		escaped.WriteByte(text[i])
	}
	return escaped.String()
}

func literals(words []string) []string {
	escaped := make([]string, len(words))
	for i, word := range words {
		escaped[i] = literal(word)
	}
	return escaped
}

func (s Shape) addHostPaths(spec *corev1.PodSpec) error {
	for i, hostPath := range s.HostPaths {
		mount := corev1.VolumeMount{MountPath: hostPath.Target, ReadOnly: hostPath.ReadOnly}
		source := corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: hostPath.Source}}
		mount.Name = addVolume(spec, fmt.Sprintf("host-path-%d", i), source)
		switch strings.TrimPrefix(hostPath.Propagation, "r") {
		case "slave":
			mount.MountPropagation = new(corev1.MountPropagationHostToContainer)
		case "shared":
			mount.MountPropagation = new(corev1.MountPropagationBidirectional)
		}
		if err := addMount(&spec.Containers[0], mount); err != nil {
			return err
		}
	}
	return nil
}

// addTools puts the tools before the override's init containers, which may use them.
func (s Shape) addTools(spec *corev1.PodSpec) error {
	if len(s.Tools) == 0 {
		return nil
	}
	main := spec.Containers[0]
	for i, tool := range s.Tools {
		command := tool.Command
		if tool.Source != "" {
			command = []string{copyProgram, "-RL", tool.Source, path.Join(s.ToolsMount, tool.Name)}
		}
		// A namespace's quota and security standard apply to these containers too.
		spec.InitContainers = slices.Insert(spec.InitContainers, i, corev1.Container{
			Name:            freeContainerName(spec, toolPrefix+Slug(tool.Name)),
			Image:           cmp.Or(tool.Image, main.Image),
			ImagePullPolicy: main.ImagePullPolicy,
			Command:         literals(command),
			Resources:       corev1.ResourceRequirements{Requests: main.Resources.Requests, Limits: main.Resources.Limits},
			SecurityContext: withoutPrivileges(main.SecurityContext),
		})
	}
	volume := addVolume(spec, "tools", corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
	for _, each := range allContainers(spec) {
		if err := addMount(each, corev1.VolumeMount{Name: volume, MountPath: s.ToolsMount}); err != nil {
			return err
		}
	}
	return nil
}

const (
	toolPrefix  = "tool-"
	copyProgram = "cp"
)

func withoutPrivileges(security *corev1.SecurityContext) *corev1.SecurityContext {
	if security = security.DeepCopy(); security != nil {
		security.Privileged = nil
		if security.Capabilities != nil {
			security.Capabilities.Add = nil
		}
	}
	return security
}

func allContainers(spec *corev1.PodSpec) []*corev1.Container {
	var all []*corev1.Container
	for _, list := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range list {
			all = append(all, &list[i])
		}
	}
	return all
}

func addVolume(spec *corev1.PodSpec, wish string, source corev1.VolumeSource) string {
	name := freeName(wish, func(name string) bool {
		return slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool { return v.Name == name })
	})
	spec.Volumes = append(spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
	return name
}

func addMount(target *corev1.Container, mount corev1.VolumeMount) error {
	if slices.ContainsFunc(target.VolumeMounts, func(m corev1.VolumeMount) bool { return path.Clean(m.MountPath) == mount.MountPath }) {
		return fmt.Errorf("cannot mount two volumes at %s in the container %q", mount.MountPath, target.Name)
	}
	target.VolumeMounts = append(target.VolumeMounts, mount)
	return nil
}

func freeContainerName(spec *corev1.PodSpec, wish string) string {
	return freeName(wish, func(name string) bool {
		return slices.ContainsFunc(allContainers(spec), func(c *corev1.Container) bool { return c.Name == name })
	})
}

func freeName(wish string, taken func(string) bool) string {
	name := wish
	for n := 2; taken(name); n++ {
		name = fmt.Sprintf("%s-%d", wish, n)
	}
	return name
}

var notInLabel = regexp.MustCompile(`[^a-z0-9]+`)

// Slug turns any text into a DNS label that leaves room for affixes.
func Slug(text string) string {
	text = strings.Trim(notInLabel.ReplaceAllString(strings.ToLower(text), "-"), "-")
	return cmp.Or(strings.TrimRight(text[:min(len(text), 44)], "-"), "unnamed")
}

const hidden = "(hidden)"

// Redacted copies a manifest without the values of its environment variables,
// any of which may be a secret.
func Redacted(pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	for _, each := range allContainers(&pod.Spec) {
		for i := range each.Env {
			if each.Env[i].Value != "" {
				each.Env[i].Value = hidden
			}
		}
	}
	return pod
}
