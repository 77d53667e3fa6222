package job

import (
	"slices"
	"sync"

	"saltbridge/saltbridge/op"
)

// maxWarnings bounds what Call.Warn adds to one result.
const maxWarnings = 20

// withWarnings runs work, and adds to its result each thing that it told
// call.Warn, once.
func withWarnings(call *op.Call, work func() (op.Result, error)) (op.Result, error) {
	var mutex sync.Mutex
	var warnings []string
	call.Warn = func(text string) {
		mutex.Lock()
		defer mutex.Unlock()
		if len(warnings) < maxWarnings && !slices.Contains(warnings, text) {
			warnings = append(warnings, text)
		}
	}
	result, err := work()
	mutex.Lock()
	defer mutex.Unlock()
	result.Warnings = slices.Concat(result.Warnings, warnings)
	return result, err
}
