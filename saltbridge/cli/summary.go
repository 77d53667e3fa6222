package cli

import (
	"fmt"
	"maps"
	"slices"
)

const (
	// mostShownWhole entries fit on a screen or two.
	mostShownWhole = 20
	examples       = 5
)

// summaryOf returns changes in which each long map or list is cut to a count
// and a few names, and says whether any was.
func summaryOf(changes any) (summary any, shortened bool) {
	switch changes := changes.(type) {
	case []any:
		if len(changes) > mostShownWhole {
			return firstOf(changes), true
		}
	case map[string]any:
		if len(changes) > mostShownWhole {
			return byAction(changes), true
		}
		kept := make(map[string]any, len(changes))
		for name, change := range changes {
			var cut bool
			kept[name], cut = summaryOf(change)
			shortened = shortened || cut
		}
		return kept, shortened
	}
	return changes, false
}

// byAction sorts names into those that were added, changed and removed.
func byAction(changes map[string]any) map[string]any {
	summary, names := map[string]any{}, map[string][]any{}
	for _, name := range slices.Sorted(maps.Keys(changes)) {
		sides, isChange := changes[name].(map[string]any)
		if !isChange {
			summary[name], _ = summaryOf(changes[name])
			continue
		}
		action := "changed"
		switch before, after := sides["old"], sides["new"]; {
		case before == nil && after != nil:
			action = "added"
		case before != nil && after == nil:
			action = "removed"
		}
		names[action] = append(names[action], name)
	}
	for action, list := range names {
		summary[fmt.Sprintf("%d %s", len(list), action)] = firstOf(list)
	}
	return summary
}

func firstOf(list []any) []any {
	if len(list) <= examples+1 {
		return list
	}
	return append(slices.Clone(list[:examples]), fmt.Sprintf("and %d more", len(list)-examples))
}
