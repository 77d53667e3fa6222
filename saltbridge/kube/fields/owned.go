// Package fields compares objects field by field, with the help of the record
// that server-side apply keeps of who owns each.
package fields

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/json"
)

// Owned is a tree of owned fields, as in an object's managedFields: "f:NAME" is
// a field, "k:JSON" the item of a list with those keys, "v:JSON" an item of a
// set, and "." the node itself. A node without children is owned as a whole.
type Owned map[string]any

// Add joins another tree to this one.
func (o Owned) Add(other Owned) {
	for key := range other {
		if o[key] == nil {
			o[key] = map[string]any{}
		}
		o.child(key).Add(other.child(key))
	}
}

// child is nil for something that is not owned.
func (o Owned) child(key string) Owned {
	child, _ := o[key].(map[string]any)
	return child
}

func (o Owned) field(name string) Owned { return o.child("f:" + name) }

func (o Owned) count(prefix string) (n int) {
	for key := range o {
		if strings.HasPrefix(key, prefix) {
			n++
		}
	}
	return n
}

// keyNames lists the fields that tell a list's items apart, if there are any.
func (o Owned) keyNames() []string {
	for key := range o {
		var keys map[string]any
		if text, isItem := strings.CutPrefix(key, "k:"); isItem && json.Unmarshal([]byte(text), &keys) == nil {
			return slices.Collect(maps.Keys(keys))
		}
	}
	return nil
}

// itemKey spells an item's keys as the tree does.
func itemKey(item any, names []string) string {
	fields, _ := item.(map[string]any)
	keys := map[string]any{}
	for _, name := range names {
		keys[name] = fields[name]
	}
	encoded, _ := json.Marshal(keys) // They were decoded from JSON.
	return "k:" + string(encoded)
}

// Settled reports whether applying wanted is sure to change nothing: the owner
// has exactly those fields, with those values. False only means that the server
// must be asked, which knows the defaults and that 0.5 is 500m.
func Settled(wanted, live any, owned Owned) bool {
	if owned == nil {
		return false
	}
	switch wanted := wanted.(type) {
	case map[string]any:
		if live, isMap := live.(map[string]any); isMap && owned.count("f:") > 0 {
			return mapSettled(wanted, live, owned)
		}
	case []any:
		if live, isList := live.([]any); isList && owned.count("k:") > 0 {
			return listSettled(wanted, live, owned)
		}
	}
	return reflect.DeepEqual(wanted, live)
}

func mapSettled(wanted, live map[string]any, owned Owned) bool {
	for name, value := range wanted {
		if !Settled(value, live[name], owned.field(name)) {
			return false
		}
	}
	return owned.count("f:") == len(wanted)
}

func listSettled(wanted, live []any, owned Owned) bool {
	if len(live) != len(wanted) || owned.count("k:") != len(wanted) {
		return false
	}
	names := owned.keyNames()
	for i := range wanted {
		if !Settled(wanted[i], live[i], owned.child(itemKey(live[i], names))) {
			return false
		}
	}
	return true
}
