package installing

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"saltbridge/saltbridge/install"
	"saltbridge/saltbridge/op"
)

// These keep a result for a huge tree small enough for Salt to return.
const (
	maxListedChanges = 10_000
	MaxWarnings      = 100
)

// Report words the result of an install or a rollback.
type Report struct {
	Destination string
	// Subject, if set, stands for Destination in the comment.
	Subject string
	// Amend, if set, has the last word. The result's Data is its to fill.
	Amend func(install.Outcome, *op.Result)
	// Done, Pending and Same begin the comment, as in "Installed", "Would
	// install" and "is up to date"; from, if set, ends it.
	Done, Pending, Same, from string
	data                      map[string]any
	warnings                  []string
	// awaited is Style's.
	awaited AccountNames
	// described is the wire's form of changes. A plan, its record and its result usually share it.
	changes   []install.Change
	described map[string]any
}

// NewReport is the report of an install.
func NewReport(to Destination, from string, data map[string]any, style Style) Report {
	return Report{
		Destination: to.Path(), Done: "Installed", Pending: "Would install", Same: "is up to date", from: from,
		data: data, warnings: style.warnings, awaited: style.awaited,
	}
}

func (r *Report) describe(changes []install.Change) map[string]any {
	if r.described == nil || !slices.Equal(r.changes, changes) {
		names := AccountNames{}
		maps.Copy(names, r.awaited)
		r.changes, r.described = changes, names.changes(changes)
	}
	return maps.Clone(r.described)
}

func (r *Report) result(outcome install.Outcome, applied bool) op.Result {
	result := op.Result{Changes: r.describe(outcome.Changes), Data: r.data, Warnings: slices.Concat(r.warnings, outcome.Warnings)}
	if extra := len(result.Warnings) - MaxWarnings; extra > 0 {
		result.Warnings = append(result.Warnings[:MaxWarnings], fmt.Sprintf("and %d more warnings", extra))
	}
	verb, subject := r.Pending, cmp.Or(r.Subject, r.Destination)
	if applied {
		verb = r.Done
	}
	switch count := len(outcome.Changes); {
	case count == 0:
		result.Comment = subject + " " + r.Same
	case count == 1 && outcome.Changes[0].Path == subject:
		result.Comment = verb + " " + subject + r.from
	case count == 1:
		result.Comment = fmt.Sprintf("%s %s%s: 1 change", verb, subject, r.from)
	default:
		result.Comment = fmt.Sprintf("%s %s%s: %d changes", verb, subject, r.from, count)
	}
	if r.Amend != nil {
		result.Data = map[string]any{}
		r.Amend(outcome, &result)
	}
	return result
}

// Changes returns the wire's map of changes, by path.
func Changes(changes []install.Change) map[string]any { return AccountNames{}.changes(changes) }

func (n AccountNames) changes(changes []install.Change) map[string]any {
	listed := changes[:min(len(changes), maxListedChanges)]
	described := make(map[string]any, len(listed))
	for _, change := range listed {
		// This is an op.Change as plain data, which the engine need not convert.
		entry := map[string]any{"old": nil, "new": nil}
		if change.Old != nil {
			entry["old"] = op.ChangesOf(n.Describe(change.Old, nil))
		}
		if change.New != nil {
			entry["new"] = op.ChangesOf(n.Describe(change.New, change.Origin))
		}
		described[change.Path] = entry
	}
	if len(listed) < len(changes) {
		described["unlisted"] = int64(len(changes) - len(listed))
	}
	return described
}

// Description is one side of a change.
type Description struct {
	// Type is left out for a regular file.
	Type         string `json:"type,omitempty"`
	SHA256       string `json:"sha256,omitempty"`
	Target       string `json:"target,omitempty"`
	Mode         string `json:"mode,omitempty"`
	User         string `json:"user"`
	Group        string `json:"group"`
	Capabilities string `json:"capabilities,omitempty"`
	Image        string `json:"image,omitempty"`
	Digest       string `json:"digest,omitempty"`
}

// Describe words a state, whose origin may be nil.
func (n AccountNames) Describe(state *install.State, origin *install.Origin) Description {
	description := Description{
		SHA256: state.SHA256, Target: state.Target, Capabilities: state.Capabilities,
		User: n.of(UserDatabase, state.UID), Group: n.of(GroupDatabase, state.GID),
	}
	if state.Kind != install.File {
		description.Type = string(state.Kind)
	}
	if state.Kind != install.Symlink {
		description.Mode = fmt.Sprintf("%04o", state.Mode)
	}
	if origin != nil {
		description.Image, description.Digest = origin.Image, origin.Digest
	}
	return description
}
