package fields

import (
	"maps"
	"slices"
)

// Merge predicts a server-side apply of which the server can make no dry run. The
// wanted fields are set, and those that only we owned and no longer want go. It
// knows no defaults, and changes none of its arguments.
func Merge(wanted, live any, ours, others Owned) any {
	switch wanted := wanted.(type) {
	case map[string]any:
		isWhole := ours != nil && len(ours) == 0 && len(others) == 0
		if live, isMap := live.(map[string]any); isMap && !isWhole {
			return mergeMap(wanted, live, ours, others)
		}
	case []any:
		names := ours.keyNames()
		if names == nil {
			names = others.keyNames()
		}
		if live, isList := live.([]any); isList && names != nil {
			return mergeList(wanted, live, names, ours, others)
		}
		if live, isList := live.([]any); isList && others.count("v:") > 0 {
			return mergeSet(wanted, live, others)
		}
	}
	return wanted
}

func mergeMap(wanted, live map[string]any, ours, others Owned) map[string]any {
	merged := maps.Clone(live)
	for name, value := range live {
		if _, stays := wanted[name]; stays {
			continue
		}
		if merged[name] = remainder(value, ours.field(name), others.field(name)); merged[name] == nil {
			delete(merged, name)
		}
	}
	for name, value := range wanted {
		if merged[name] = Merge(value, live[name], ours.field(name), others.field(name)); value == nil {
			delete(merged, name)
		}
	}
	return merged
}

func mergeList(wanted, live []any, names []string, ours, others Owned) []any {
	var merged []any
	unmatched := slices.Clone(live)
	for _, item := range wanted {
		if i := slices.IndexFunc(unmatched, func(other any) bool { return sameItem(item, other, names) }); i >= 0 {
			key := itemKey(unmatched[i], names)
			item = Merge(item, unmatched[i], ours.child(key), others.child(key))
			unmatched = slices.Delete(unmatched, i, i+1)
		}
		merged = append(merged, item)
	}
	for _, item := range unmatched {
		if key := itemKey(item, names); ours.child(key) == nil || others.child(key) != nil {
			merged = append(merged, item)
		}
	}
	return merged
}

// mergeSet keeps the items that others have added, such as their finalizers.
func mergeSet(wanted, live []any, others Owned) []any {
	merged := slices.Clone(wanted)
	for _, item := range live {
		if text, isText := item.(string); isText && others.child(`v:"`+text+`"`) != nil && !slices.Contains(wanted, item) {
			merged = append(merged, item)
		}
	}
	return merged
}

// sameItem lets a wanted item leave out a key that has a default, as a port's protocol does.
func sameItem(wanted, live any, names []string) bool {
	fields, _ := wanted.(map[string]any)
	given := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return fields[name] == nil })
	return itemKey(wanted, given) == itemKey(live, given)
}

// remainder is what stays of a value that is no longer wanted, or nil.
func remainder(live any, ours, others Owned) any {
	if ours == nil {
		return live
	}
	if others == nil {
		return nil
	}
	switch live := live.(type) {
	case map[string]any:
		return mergeMap(nil, live, ours, others)
	case []any:
		if names := ours.keyNames(); names != nil {
			return mergeList(nil, live, names, ours, others)
		}
	}
	return live
}
