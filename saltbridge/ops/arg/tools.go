package arg

import (
	"fmt"
	"reflect"
)

// MergeTools drops each tool that repeats an earlier one, and refuses two that
// share a name but differ. The rest keep their order. Fill in defaults first,
// so that they compare equal to what is written out.
func MergeTools[T any](tools []T, nameOf func(T) string) ([]T, error) {
	var merged []T
	first := map[string]int{}
	for i, tool := range tools {
		earlier, repeated := first[nameOf(tool)]
		switch {
		case !repeated:
			first[nameOf(tool)] = i
			merged = append(merged, tool)
		case !reflect.DeepEqual(tool, tools[earlier]):
			return nil, fmt.Errorf("tools[%d] and tools[%d] are both named %q, but differ", earlier, i, nameOf(tool))
		}
	}
	return merged, nil
}
