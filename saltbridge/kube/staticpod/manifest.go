// Package staticpod changes and restarts the pods that a kubelet runs from
// files. It judges them through the container runtime, and needs no API server.
package staticpod

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"
	kubejson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"saltbridge/saltbridge/scalar"
)

// stampAnnotation gets a new value with each write. So the kubelet always
// replaces the pod, and the runtime shows which sandbox came from that write.
const stampAnnotation = "saltbridge/revision"

// ErrInvalid marks a manifest or a request that cannot be used.
var ErrInvalid = errors.New("cannot use")

// Manifest is one pod's definition. No error about it quotes a value.
type Manifest struct {
	// document also holds the fields that are newer than pod's type.
	document map[string]any
	pod      corev1.Pod
	// unknown lists the paths of those fields.
	unknown []string
}

// Parse reads YAML or JSON as the kubelet would.
func Parse(text string) (*Manifest, error) {
	// This parser has limits, and errors that are safe to show.
	checked, err := scalar.ParseYAML(text)
	if err == nil {
		_, err = checked.Value()
	}
	if err != nil {
		return nil, err
	}
	// The kubelet's takes "yes" for true.
	encoded, err := kubeyaml.ToJSON([]byte(scalar.Text(text)))
	if err != nil {
		return nil, errors.New("the kubelet could not read it as YAML or JSON")
	}
	return decode(encoded)
}

// FromDocument reads a manifest that is already parsed.
func FromDocument(document map[string]any) (*Manifest, error) {
	encoded, err := json.Marshal(document)
	if err != nil {
		return nil, errors.New("it holds a value that JSON does not have")
	}
	return decode(encoded)
}

func decode(encoded []byte) (*Manifest, error) {
	m := &Manifest{}
	err := kubejson.UnmarshalCaseSensitivePreserveInts(encoded, &m.document)
	if err != nil || m.document["apiVersion"] != "v1" || m.document["kind"] != "Pod" {
		return nil, errors.New("it is not a map with apiVersion v1 and kind Pod")
	}
	unknown, err := kubejson.UnmarshalStrict(encoded, &m.pod, kubejson.DisallowUnknownFields)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if mismatch.Type.String() == "string" {
			return nil, fmt.Errorf("%s must be text; quote it", mismatch.Field)
		}
		return nil, fmt.Errorf("%s has a value of the wrong type", mismatch.Field)
	}
	if err != nil {
		return nil, errors.New("a quantity or a time in it is malformed")
	}
	for _, fault := range unknown {
		if field, ok := errors.AsType[kubejson.FieldError](fault); ok {
			m.unknown = append(m.unknown, outsideSecrets(field.FieldPath()))
		}
	}
	if m.pod.Name == "" || len(m.pod.Spec.Containers) == 0 {
		return nil, errors.New("it needs metadata.name and spec.containers")
	}
	return m, nil
}

var secretParents = regexp.MustCompile(`^.*?\.(env|httpHeaders)\b`)

// outsideSecrets cuts a path where values may be secret, since a comma in a
// password makes a key of what follows it.
func outsideSecrets(path string) string { return cmp.Or(secretParents.FindString(path), path) }

// checkWritable finds the commonest faults before they cost the running pod.
func (m *Manifest) checkWritable() error {
	if len(validation.IsDNS1123Subdomain(m.pod.Name)) > 0 {
		return errors.New("metadata.name must be made of lower-case letters, digits, '-' and '.'")
	}
	if m.pod.UID != "" {
		return errors.New("with metadata.uid the kubelet cannot tell one version from the next; remove it")
	}
	var names []string
	for i, container := range m.containers() {
		if len(validation.IsDNS1123Label(container.Name)) > 0 || slices.Contains(names, container.Name) {
			return fmt.Errorf("container %d needs a name of its own, made of lower-case letters, digits and '-'", i+1)
		}
		names = append(names, container.Name)
		if container.Image == "" {
			return fmt.Errorf("the container %s has no image", container.Name)
		}
		for _, mount := range container.VolumeMounts {
			if !slices.ContainsFunc(m.pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name }) {
				return fmt.Errorf("the container %s mounts %q, which is not in spec.volumes", container.Name, mount.Name)
			}
		}
	}
	return nil
}

// podName is a manifest's namespace and name. The kubelet adds the node's name to it.
type podName struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

func (n podName) String() string { return n.Namespace + "/" + n.Name }

func (m *Manifest) name() podName {
	return podName{Namespace: cmp.Or(m.pod.Namespace, "default"), Name: m.pod.Name}
}

func (m *Manifest) stamp() string { return m.pod.Annotations[stampAnnotation] }

func (m *Manifest) containers() []corev1.Container {
	return slices.Concat(m.pod.Spec.InitContainers, m.pod.Spec.Containers)
}

// lasting returns the containers that run for as long as the pod does.
func (m *Manifest) lasting() []corev1.Container {
	sidecars := slices.DeleteFunc(slices.Clone(m.pod.Spec.InitContainers), func(c corev1.Container) bool {
		return c.RestartPolicy == nil || *c.RestartPolicy != corev1.ContainerRestartPolicyAlways
	})
	return slices.Concat(sidecars, m.pod.Spec.Containers)
}

// onlyKubeletRestarts says that stopping the containers would skip a part of
// the pod's life, or would end it.
func (m *Manifest) onlyKubeletRestarts() bool {
	spec := m.pod.Spec
	hasHook := slices.ContainsFunc(spec.Containers, func(c corev1.Container) bool {
		return c.Lifecycle != nil && c.Lifecycle.PreStop != nil
	})
	return hasHook || len(spec.InitContainers) > 0 || cmp.Or(spec.RestartPolicy, corev1.RestartPolicyAlways) != corev1.RestartPolicyAlways
}

func (m *Manifest) gracePeriod() time.Duration {
	seconds := cmp.Or(m.pod.Spec.TerminationGracePeriodSeconds, new(int64(corev1.DefaultTerminationGracePeriodSeconds)))
	return time.Duration(*seconds) * time.Second
}

// stamped returns the file's content, with a stamp that no pod has yet.
func (m *Manifest) stamped() (content []byte, stamp string, err error) {
	document, stamp := m.unstamped(), strings.ToLower(rand.Text())
	if err := unstructured.SetNestedField(document, stamp, "metadata", "annotations", stampAnnotation); err != nil {
		return nil, "", errors.New("metadata.annotations is not a map")
	}
	if content, err = yaml.Marshal(document); err != nil {
		return nil, "", errors.New("the manifest cannot be written as YAML")
	}
	return content, stamp, nil
}

func (m *Manifest) unstamped() map[string]any { return withoutStamp(runtime.DeepCopyJSON(m.document)) }

func withoutStamp(document map[string]any) map[string]any {
	metadata, _ := document["metadata"].(map[string]any)
	annotations, _ := metadata["annotations"].(map[string]any)
	if delete(annotations, stampAnnotation); len(annotations) == 0 {
		delete(metadata, "annotations")
	}
	return document
}

// meaning is the same for all spellings of one pod.
func (m *Manifest) meaning() map[string]any {
	pod := m.pod
	pod.Namespace, pod.Status = m.name().Namespace, corev1.PodStatus{}
	normal, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&pod)
	if err != nil || len(m.unknown) > 0 {
		return m.unstamped()
	}
	return withoutStamp(normal)
}

// MarshalText lets a job's fingerprint tell one manifest from another.
func (m *Manifest) MarshalText() ([]byte, error) { return json.Marshal(m.document) }
