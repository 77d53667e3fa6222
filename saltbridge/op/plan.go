package op

import (
	"context"
	"reflect"
)

// Result is what an operation tells its caller. Values in Changes and Data
// may be anything that encoding/json can encode; callers see that encoding.
type Result struct {
	Changes map[string]any
	Comment string
	Data    map[string]any
	// Warnings reach Salt's own "warnings" key.
	Warnings []string
}

// Plan is the outcome of inspecting. Its Result is the answer to a dry run,
// and the final answer when Apply is nil.
type Plan struct {
	Result
	// Apply does the work and checks it. It is nil when there is nothing to
	// do. With an error it still returns the changes it made and any data.
	//
	// A plan without Changes may have an Apply, to wait for something or to
	// update saltbridge's own records; a dry run of it reports success.
	Apply func(ctx context.Context) (Result, error)
	// RecordsFirst says that Apply calls Call.Record before it changes anything,
	// which spares the job one synced write.
	RecordsFirst bool
	// AtRisk is the part of Changes that Recover cannot vouch for. If the job
	// dies and is taken as undone, the same request reports them once it has
	// converged, though it may find nothing left to do.
	AtRisk map[string]any
	// Release, if set, is called once the plan is no longer needed, whether
	// or not it was applied.
	Release func()
}

// StartAfresh is the Recover of an action that is safe to repeat from any point.
func StartAfresh(context.Context, *Call, Facts) (Result, error) { return Result{}, ErrUndone }

// Change is the usual shape of one entry in Result.Changes. Old is nil for
// something new, and New is nil for something removed.
type Change struct {
	Old any `json:"old"`
	New any `json:"new"`
}

// ChangesOf returns the wire's map for a struct of typed changes. Its json tags
// give the keys, and a field that is zero or empty is no change.
func ChangesOf(changes any) map[string]any {
	entries := map[string]any{}
	value := reflect.Indirect(reflect.ValueOf(changes))
	for _, member := range namedFields(value.Type()) {
		held := value.FieldByIndex(member.Index)
		isCollection := held.Kind() == reflect.Map || held.Kind() == reflect.Slice
		if held.IsZero() || isCollection && held.Len() == 0 {
			continue
		}
		entries[member.name] = held.Interface()
	}
	return entries
}
