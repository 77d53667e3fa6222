// Package apply makes a cluster hold a named set of objects, by server-side
// apply, and removes the objects that have left the set.
package apply

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"saltbridge/saltbridge/kube/definition"
	"saltbridge/saltbridge/kube/ready"
	"saltbridge/saltbridge/kube/resource"
)

// labelPrefix and a set's id make the label that marks each of its objects.
// Each set has its own key, so that several can share an object.
const labelPrefix = "manifests.saltbridge/"

// Set is a named set of objects in one cluster.
type Set struct {
	Client *resource.Client
	Name   string
	// InventoryNamespace holds the list of what the set has applied.
	InventoryNamespace string
	// AllowDelete names the protected classes whose objects may be deleted.
	AllowDelete []string
	// Progress hears what is being done or waited for.
	Progress func(message string)
}

var notInID = regexp.MustCompile(`[^a-z0-9]+`)

// id is the name, if that is fit for a label. Otherwise a hash tells it from similar names.
func (s *Set) id() string {
	const longest = 50
	plain := strings.Trim(notInID.ReplaceAllString(strings.ToLower(s.Name), "-"), "-")
	if plain == s.Name && len(plain) <= longest {
		return plain
	}
	hash := sha256.Sum256([]byte(s.Name))
	return fmt.Sprintf("%.*s-%x", longest, cmp.Or(plain, "set"), hash[:6])
}

func (s *Set) label() string { return labelPrefix + s.id() }

func (s *Set) manager() string { return "saltbridge/" + s.id() }

func (s *Set) write() resource.Write { return resource.Write{Manager: s.manager()} }

func (s *Set) dryRun() resource.Write { return resource.Write{Manager: s.manager(), DryRun: true} }

func (s *Set) marks(object *resource.Object) bool {
	_, marked := object.GetLabels()[s.label()]
	return marked
}

// otherSets lists the ids of the other sets that apply an object.
func (s *Set) otherSets(object *resource.Object) []string {
	var others []string
	for label := range object.GetLabels() {
		if id, isMark := strings.CutPrefix(label, labelPrefix); isMark && id != s.id() {
			others = append(others, id)
		}
	}
	slices.Sort(others)
	return others
}

// stage orders the kinds, so that each object finds what it needs. Deletion goes backwards.
type stage int

const (
	containers stage = iota
	prerequisites
	configuration
	workloads
	// extensions come after their own servers, which they could otherwise keep from being created.
	extensions
	customObjects
	stageCount
)

func stageOf(id resource.ID) stage {
	switch {
	case isNamespace(id), isDefinition(id):
		return containers
	case ready.IsCustom(id.Group):
		return customObjects
	case id.Group == "admissionregistration.k8s.io", id.Group == "apiregistration.k8s.io":
		return extensions
	case id.Group == "apps", id.Group == "batch", id.Kind == "Pod", id.Kind == "ReplicationController":
		return workloads
	}
	switch id.Kind {
	case "ServiceAccount", "Role", "ClusterRole", "PriorityClass", "RuntimeClass", "StorageClass", "IngressClass", "LimitRange":
		return prerequisites
	}
	return configuration
}

func isNamespace(id resource.ID) bool { return id.Group == "" && id.Kind == "Namespace" }

func isDefinition(id resource.ID) bool { return id.GroupKind() == definition.Type.GroupKind() }

// protectedClass is empty for an object whose deletion takes no data with it.
func protectedClass(id resource.ID) string {
	switch {
	case isNamespace(id):
		return "namespaces"
	case isDefinition(id):
		return "definitions"
	case id.Group == "" && (id.Kind == "PersistentVolumeClaim" || id.Kind == "PersistentVolume"):
		return "volumes"
	}
	return ""
}
