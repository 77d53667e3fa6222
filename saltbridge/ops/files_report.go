package ops

import (
	"fmt"
	"maps"
	"slices"

	"saltbridge/saltbridge/install"
	"saltbridge/saltbridge/op"
)

// These keep a result for a huge tree small enough for Salt to return.
const (
	maxListedFileChanges = 10_000
	maxFileWarnings      = 100
)

// fileReport words the result of an install or a rollback.
type fileReport struct {
	destination string
	// done, pending and same begin the comment, as in "Installed", "Would
	// install" and "is up to date"; from, if set, ends it.
	done, pending, same, from string
	data                      map[string]any
	warnings                  []string
	// awaited is fileStyle's.
	awaited accountNames
}

func installReport(to destination, from string, data map[string]any, style fileStyle) fileReport {
	return fileReport{
		destination: to.path(), done: "Installed", pending: "Would install", same: "is up to date", from: from,
		data: data, warnings: style.warnings, awaited: style.awaited,
	}
}

func (r fileReport) result(outcome install.Outcome, applied bool) op.Result {
	names := accountNames{}
	maps.Copy(names, r.awaited)
	result := op.Result{Changes: names.changes(outcome.Changes), Data: r.data, Warnings: slices.Concat(r.warnings, outcome.Warnings)}
	if extra := len(result.Warnings) - maxFileWarnings; extra > 0 {
		result.Warnings = append(result.Warnings[:maxFileWarnings], fmt.Sprintf("and %d more warnings", extra))
	}
	verb := r.pending
	if applied {
		verb = r.done
	}
	switch count := len(outcome.Changes); {
	case count == 0:
		result.Comment = r.destination + " " + r.same
	case count == 1 && outcome.Changes[0].Path == r.destination:
		result.Comment = verb + " " + r.destination + r.from
	case count == 1:
		result.Comment = fmt.Sprintf("%s %s%s: 1 change", verb, r.destination, r.from)
	default:
		result.Comment = fmt.Sprintf("%s %s%s: %d changes", verb, r.destination, r.from, count)
	}
	return result
}

func fileChanges(changes []install.Change) map[string]any { return accountNames{}.changes(changes) }

func (n accountNames) changes(changes []install.Change) map[string]any {
	listed := changes[:min(len(changes), maxListedFileChanges)]
	described := make(map[string]any, len(listed))
	for _, change := range listed {
		var entry op.Change
		if change.Old != nil {
			entry.Old = n.describe(change.Old, nil)
		}
		if change.New != nil {
			entry.New = n.describe(change.New, change.Origin)
		}
		described[change.Path] = entry
	}
	if len(listed) < len(changes) {
		described["unlisted"] = len(changes) - len(listed)
	}
	return described
}

// fileDescription is one side of a change.
type fileDescription struct {
	// Type is left out for a regular file.
	Type         install.Kind `json:"type,omitempty"`
	SHA256       string       `json:"sha256,omitempty"`
	Target       string       `json:"target,omitempty"`
	Mode         string       `json:"mode,omitempty"`
	User         string       `json:"user"`
	Group        string       `json:"group"`
	Capabilities string       `json:"capabilities,omitempty"`
	Image        string       `json:"image,omitempty"`
	Digest       string       `json:"digest,omitempty"`
}

func (n accountNames) describe(state *install.State, origin *install.Origin) fileDescription {
	description := fileDescription{
		SHA256: state.SHA256, Target: state.Target, Capabilities: state.Capabilities,
		User: n.of(userDatabase, state.UID), Group: n.of(groupDatabase, state.GID),
	}
	if state.Kind != install.File {
		description.Type = state.Kind
	}
	if state.Kind != install.Symlink {
		description.Mode = fmt.Sprintf("%04o", state.Mode)
	}
	if origin != nil {
		description.Image, description.Digest = origin.Image, origin.Digest
	}
	return description
}
