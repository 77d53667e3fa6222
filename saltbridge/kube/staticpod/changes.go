package staticpod

import (
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"saltbridge/saltbridge/run"
	"saltbridge/saltbridge/scalar"
)

// Changes names what a call changes. It has no values but images, since any
// other may be secret.
type Changes struct {
	// Created is the path of a manifest that was not there.
	Created string `json:"created,omitempty"`
	// Fields are the paths in the manifest that differ.
	Fields []string `json:"fields,omitempty"`
	// Flags says of each flag that differs whether it is added, changed or removed.
	Flags  map[string]string      `json:"flags,omitempty"`
	Images map[string]ImageChange `json:"images,omitempty"`
	// Restarted is why a pod is restarted.
	Restarted string `json:"restarted,omitempty"`
	// PutBack says that the change was made, failed, and was undone.
	PutBack bool `json:"put_back,omitempty"`
}

// ImageChange is one container's change of image.
type ImageChange struct {
	Old string `json:"old"`
	New string `json:"new"`
}

func compare(old, wanted *Manifest) Changes {
	changes := Changes{
		Fields: slices.Compact(differences("", old.meaning(), wanted.meaning())),
		Flags:  map[string]string{}, Images: map[string]ImageChange{},
	}
	for _, container := range wanted.containers() {
		for _, before := range old.containers() {
			if before.Name != container.Name {
				continue
			}
			if before.Image != container.Image {
				changes.Images[container.Name] = ImageChange{Old: before.Image, New: container.Image}
			}
			maps.Copy(changes.Flags, compareFlags(flagsOf(before), flagsOf(container)))
		}
	}
	return changes
}

func compareFlags(old, wanted map[string][]string) map[string]string {
	changes := map[string]string{}
	for name := range old {
		if wanted[name] == nil {
			changes[name] = "removed"
		}
	}
	for name, values := range wanted {
		if old[name] == nil {
			changes[name] = "added"
		} else if !slices.Equal(old[name], values) {
			changes[name] = "changed"
		}
	}
	return changes
}

// differences descends into maps, and into lists of maps that keep their length.
func differences(path string, old, wanted any) (paths []string) {
	if reflect.DeepEqual(old, wanted) {
		return nil
	}
	oldMap, wasMap := old.(map[string]any)
	wantedMap, isMap := wanted.(map[string]any)
	if wasMap && isMap {
		both := maps.Clone(oldMap)
		maps.Copy(both, wantedMap)
		for _, key := range slices.Sorted(maps.Keys(both)) {
			paths = append(paths, differences(scalar.JoinPath(path, key), oldMap[key], wantedMap[key])...)
		}
		return paths
	}
	oldList, _ := old.([]any)
	wantedList, _ := wanted.([]any)
	if len(oldList) == len(wantedList) && len(oldList) > 0 && scalar.KindOf(oldList[0]) == scalar.KindOf(wantedMap) {
		for i := range oldList {
			paths = append(paths, differences(fmt.Sprintf("%s[%d]", path, i), oldList[i], wantedList[i])...)
		}
		return paths
	}
	return []string{outsideSecrets(path)}
}

var (
	secretName  = regexp.MustCompile(`(?i)(secret|token|passw(or)?d|pass|key|credentials?)$`)
	urlPassword = regexp.MustCompile(`://[^/\s:@]*:([^/\s]+)@`)
)

// maskerOf hides what a log may repeat from these manifests: every variable and
// header, passwords in URLs, and the flags whose names say that they are secret.
func maskerOf(manifests ...*Manifest) *run.Masker {
	secrets := run.Secrets{Environment: map[string]string{}, FromFiles: map[string]string{}}
	add := func(value string, certain bool) {
		into := secrets.FromFiles
		if certain {
			into = secrets.Environment
		}
		into[value] = value
	}
	for _, m := range manifests {
		if m == nil {
			continue
		}
		for _, container := range m.containers() {
			texts := slices.Concat(container.Command, container.Args)
			for _, variable := range container.Env {
				add(variable.Value, secretName.MatchString(variable.Name))
				texts = append(texts, variable.Value)
			}
			for _, match := range urlPassword.FindAllStringSubmatch(strings.Join(texts, " "), -1) {
				add(match[1], false)
			}
			for name, values := range flagsOf(container) {
				if secretName.MatchString(name) {
					add(strings.Join(values, "\n"), false)
				}
			}
			for _, header := range headersOf(container) {
				add(header.Value, false)
			}
		}
	}
	return secrets.Masker()
}

func headersOf(container corev1.Container) (headers []corev1.HTTPHeader) {
	for _, probe := range []*corev1.Probe{container.StartupProbe, container.ReadinessProbe, container.LivenessProbe} {
		if probe != nil && probe.HTTPGet != nil {
			headers = append(headers, probe.HTTPGet.HTTPHeaders...)
		}
	}
	return headers
}
