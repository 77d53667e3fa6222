package running

import (
	"errors"
	"fmt"
	"strings"
	"syscall"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/install"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/run"
)

const whyWithheld = "the daemon restarted during the run, and does not know the secrets to mask"

// cannotMask reports whether the run has secrets that only an earlier process knew.
func (j *Job) cannotMask() bool {
	return j.Run.Streams != nil && j.Run.Streams.HasSecrets && j.secrets.Empty()
}

// withhold leaves out the text of an error that may quote the container, if it cannot be masked.
func (j *Job) withhold(err error) error {
	if err == nil || !j.cannotMask() || errors.Is(err, image.ErrNoPath) {
		return err
	}
	var errno syscall.Errno
	if errors.As(err, &errno) {
		return op.Errorf(codeOf(err), "%w; the path is not shown, since %s", errno, whyWithheld)
	}
	return op.Errorf(codeOf(err), "the cause is not shown, since %s; run it again to see the cause", whyWithheld)
}

// withholdWarnings is withhold for the warnings of a collection.
func (j *Job) withholdWarnings(warnings []string) []string {
	if len(warnings) == 0 || !j.cannotMask() {
		return warnings
	}
	return []string{fmt.Sprintf("some files may have been left out; the warnings are not shown, since %s", whyWithheld)}
}

// nameMasker hides secrets in the names that a container gave its files.
type nameMasker struct {
	mask func(name string) string
	// uses counts each masked path, since several may read the same.
	uses map[string]int
}

func (j *Job) newNameMasker() nameMasker {
	names := nameMasker{mask: j.masker.Text, uses: map[string]int{}}
	if j.cannotMask() {
		names.mask = func(string) string { return run.Placeholder }
	}
	return names
}

// changes returns masked copies. The destination is the caller's text, and stays as it is.
func (n nameMasker) changes(destination string, changes []install.Change) []install.Change {
	folder := strings.TrimSuffix(destination, "/") + "/"
	masked := make([]install.Change, len(changes))
	for i, change := range changes {
		if name, below := strings.CutPrefix(change.Path, folder); below {
			change.Path = n.unique(folder + n.mask(name))
		}
		change.Old, change.New = n.state(change.Old), n.state(change.New)
		masked[i] = change
	}
	return masked
}

func (n nameMasker) unique(path string) string {
	n.uses[path]++
	if n.uses[path] > 1 && strings.Contains(path, run.Placeholder) {
		return fmt.Sprintf("%s (%d)", path, n.uses[path])
	}
	return path
}

func (n nameMasker) state(state *install.State) *install.State {
	if state == nil || state.Target == "" {
		return state
	}
	masked := *state
	masked.Target = n.mask(state.Target)
	return &masked
}
