package fields

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// Change is one field's values. Nil stands for a field that is absent.
type Change struct {
	Old any `json:"old"`
	New any `json:"new"`
}

// Changes are keyed by paths such as "spec.containers[web].image".
type Changes map[string]Change

// Diff lists the fields in which two objects differ.
func Diff(before, after map[string]any) Changes {
	changes := Changes{}
	changes.compareMaps("", before, after)
	return changes
}

func (c Changes) compare(path string, before, after any) {
	oldMap, wasMap := before.(map[string]any)
	newMap, isMap := after.(map[string]any)
	oldList, wasList := before.([]any)
	newList, isList := after.([]any)
	switch {
	case (wasMap || before == nil) && (isMap || after == nil) && len(oldMap)+len(newMap) > 0:
		c.compareMaps(path, oldMap, newMap)
	case (wasList || before == nil) && (isList || after == nil) && len(oldList)+len(newList) > 0:
		c.compareLists(path, oldList, newList)
	case !reflect.DeepEqual(before, after):
		c[path] = Change{before, after}
	}
}

func (c Changes) compareMaps(path string, before, after map[string]any) {
	for name, value := range before {
		c.compare(join(path, name), value, after[name])
	}
	for name, value := range after {
		if _, compared := before[name]; !compared {
			c.compare(join(path, name), nil, value)
		}
	}
}

func join(path, name string) string {
	switch {
	case strings.ContainsAny(name, ".[]"):
		return path + "[" + name + "]"
	case path == "":
		return name
	}
	return path + "." + name
}

func (c Changes) compareLists(path string, before, after []any) {
	oldItems, oldOrder := byName(before)
	newItems, newOrder := byName(after)
	switch {
	case oldItems != nil && newItems != nil:
		for name, item := range oldItems {
			c.compare(path+"["+name+"]", item, newItems[name])
		}
		for name, item := range newItems {
			if oldItems[name] == nil {
				c.compare(path+"["+name+"]", nil, item)
			}
		}
		oldOrder = slices.DeleteFunc(oldOrder, func(name string) bool { return newItems[name] == nil })
		newOrder = slices.DeleteFunc(newOrder, func(name string) bool { return oldItems[name] == nil })
		if !slices.Equal(oldOrder, newOrder) {
			c[path+" (order)"] = Change{oldOrder, newOrder}
		}
	case len(before) == len(after):
		for i := range before {
			c.compare(fmt.Sprintf("%s[%d]", path, i), before[i], after[i])
		}
	default:
		c[path] = Change{before, after}
	}
}

// byName returns nil unless each item has a name of its own.
func byName(list []any) (items map[string]any, order []string) {
	items = map[string]any{}
	for _, item := range list {
		fields, _ := item.(map[string]any)
		name, _ := fields["name"].(string)
		if name == "" || items[name] != nil {
			return nil, nil
		}
		items[name], order = item, append(order, name)
	}
	return items, order
}
