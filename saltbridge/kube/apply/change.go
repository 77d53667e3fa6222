package apply

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"saltbridge/saltbridge/kube/fields"
	"saltbridge/saltbridge/kube/resource"
)

// Action is what happens to an object.
type Action string

// The actions.
const (
	Created Action = "created"
	Updated Action = "updated"
	// Adopted is for an object that had the wanted values, and only gets a new owner.
	Adopted Action = "adopted"
	Deleted Action = "deleted"
	// Released is for an object that has left this set, and stays for another.
	Released Action = "released"
)

// Change is what happens to one object.
type Change struct {
	Action Action         `json:"action"`
	Fields fields.Changes `json:"fields,omitempty"`
	// MoreFields counts those that Fields has no room for.
	MoreFields int `json:"more_fields,omitempty"`
	// Unconfirmed says that the request was sent, and may have taken effect.
	Unconfirmed bool `json:"unconfirmed,omitempty"`
}

// Changes are keyed by the objects' names, as resource.ID spells them.
type Changes map[string]Change

const (
	mostFields   = 100
	longestValue = 500
	hiddenValue  = "(hidden)"
)

// changeBetween has no action if nothing differs.
func (s *Set) changeBetween(ref resource.Ref, live, predicted *resource.Object) Change {
	differences := fields.Diff(s.content(ref, live), s.content(ref, predicted))
	if len(differences) == 0 {
		if !s.marks(live) || len(kubectlManagers(live)) > 0 || s.joinsOtherSet(live, predicted) {
			return Change{Action: Adopted}
		}
		return Change{}
	}
	change := Change{Action: Updated, Fields: fields.Changes{}, MoreFields: max(0, len(differences)-mostFields)}
	for _, path := range slices.Sorted(maps.Keys(differences))[:len(differences)-change.MoreFields] {
		change.Fields[path] = fields.Change{Old: shown(ref, differences[path].Old), New: shown(ref, differences[path].New)}
	}
	return change
}

// joinsOtherSet reports whether the set must claim fields that another has set to
// the same values, and would take along when it releases the object.
func (s *Set) joinsOtherSet(live, predicted *resource.Object) bool {
	before, _ := s.owners(live)
	after, _ := s.owners(predicted)
	return len(s.otherSets(live)) > 0 && !reflect.DeepEqual(before, after)
}

// content leaves out what is only bookkeeping.
func (s *Set) content(ref resource.Ref, object *resource.Object) map[string]any {
	content := maps.Clone(object.Object)
	delete(content, "apiVersion")
	if ref.HasStatus {
		delete(content, "status")
	}
	metadata, _ := content["metadata"].(map[string]any)
	metadata = maps.Clone(metadata)
	for _, key := range []string{"managedFields", "resourceVersion", "generation"} {
		delete(metadata, key)
	}
	for key, mark := range map[string]string{"labels": s.label(), "annotations": corev1.LastAppliedConfigAnnotation} {
		entries, _ := metadata[key].(map[string]any)
		entries = maps.Clone(entries)
		delete(entries, mark)
		if metadata[key] = entries; len(entries) == 0 {
			delete(metadata, key)
		}
	}
	content["metadata"] = metadata
	return content
}

func shown(ref resource.Ref, value any) any {
	encoded, _ := json.Marshal(value) // It was decoded from JSON.
	switch {
	case string(encoded) == "null":
		return nil
	case ref.IsSecret():
		return hiddenValue
	case len(encoded) > longestValue:
		return fmt.Sprintf("(%d bytes)", len(encoded))
	}
	return value
}
