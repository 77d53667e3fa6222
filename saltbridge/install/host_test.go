package install

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"saltbridge/saltbridge/install/disk"

	"github.com/google/go-cmp/cmp"
)

// tree maps a path to "dir MODE", "link TARGET" or "file MODE CONTENT".
type tree map[string]string

// host is a scratch root with an installer whose folder lies outside it.
type host struct {
	*testing.T
	root, state string
	in          *Installer
}

// memory is a filesystem where syncs cost nothing, if the machine has one.
func memory(t *testing.T) string {
	dir, err := os.MkdirTemp("/dev/shm", "install-test-")
	if err != nil {
		return t.TempDir()
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func newHost(t *testing.T) *host { return hostIn(t, memory(t), memory(t)) }

func hostIn(t *testing.T, root, state string) *host {
	h := &host{T: t, root: root, state: filepath.Join(state, "install")}
	h.restart()
	return h
}

// restart gives the host a new installer, as a new process would have.
func (h *host) restart() {
	var err error
	h.in, err = New(h.state)
	h.must(err)
}

func (h *host) must(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

func (h *host) path(name string) string { return filepath.Join(h.root, name) }

func entryOf(path, description string) Entry {
	entry := Entry{Path: path, State: State{UID: os.Geteuid(), GID: os.Getegid()}}
	words := strings.SplitN(description, " ", 3)
	if words[0] == "link" {
		entry.Kind, entry.Target = Symlink, words[1]
		return entry
	}
	entry.Kind = Dir
	_, _ = fmt.Sscanf(words[1], "%o", &entry.Mode)
	if words[0] == "file" {
		entry.Kind, entry.Size, entry.SHA256 = File, int64(len(words[2])), fmt.Sprintf("%x", sha256.Sum256([]byte(words[2])))
		entry.Open = func(context.Context) (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(words[2])), nil }
	}
	return entry
}

// request wants a directory unless the tree says what "." is.
func (h *host) request(destination, owner string, wanted tree) Request {
	request := Request{Destination: h.path(destination), Owner: owner, Clean: true}
	if wanted["."] == "" {
		request.Entries = []Entry{entryOf(".", "dir 755")}
	}
	for _, path := range slices.Sorted(maps.Keys(wanted)) {
		request.Entries = append(request.Entries, entryOf(path, wanted[path]))
	}
	return request
}

func (h *host) plan(request Request) *Plan {
	h.Helper()
	plan, err := h.in.Plan(h.Context(), request)
	h.must(err)
	return plan
}

// apply also checks that the plan predicted the outcome.
func (h *host) apply(plan *Plan) Outcome {
	h.Helper()
	predicted := plan.Outcome
	outcome, err := plan.Apply(h.Context(), Hooks{})
	h.must(err)
	h.equal("outcome", predicted, outcome)
	return outcome
}

// install also checks that nothing is left to do afterwards.
func (h *host) install(destination, owner string, wanted tree) Outcome {
	h.Helper()
	request := h.request(destination, owner, wanted)
	outcome := h.apply(h.plan(request))
	if again := h.plan(request); again.Pending() || len(again.draft.Hashed) > 0 {
		h.Fatalf("a second plan has work: %+v, and hashed %d files", again.Outcome, len(again.draft.Hashed))
	}
	return outcome
}

func (h *host) planRollback(destination string) *Plan {
	h.Helper()
	plan, err := h.in.PlanRollback(h.Context(), h.path(destination), "")
	h.must(err)
	return plan
}

func (h *host) rollback(destination string) Outcome {
	h.Helper()
	return h.apply(h.planRollback(destination))
}

// put writes as another program would.
func (h *host) put(entries tree) {
	h.Helper()
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		entry, path := entryOf(name, entries[name]), h.path(name)
		switch entry.Kind {
		case Symlink:
			h.must(os.Symlink(entry.Target, path))
			continue
		case Dir:
			h.must(os.MkdirAll(path, 0o700))
		default:
			h.must(os.WriteFile(path, []byte(strings.SplitN(entries[name], " ", 3)[2]), 0o600))
		}
		h.must(os.Chmod(path, fs.FileMode(entry.Mode)))
	}
}

func (h *host) read(root string) tree {
	h.Helper()
	all := tree{}
	h.must(filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || path == root {
			return err
		}
		stat, err := disk.Lstat(path)
		name, now := path[len(root)+1:], disk.Describe(stat)
		var content []byte
		switch now.Kind {
		case Dir:
			all[name] = fmt.Sprintf("dir %o", now.Mode)
		case Symlink:
			now.Target, err = os.Readlink(path)
			all[name] = "link " + now.Target
		case File:
			content, err = os.ReadFile(path)
			all[name] = fmt.Sprintf("file %o %s", now.Mode, content)
		default:
			all[name] = "special"
		}
		return err
	}))
	return all
}

func (h *host) tree() tree { return h.read(h.root) }

func (h *host) equal(what string, want, got any) {
	h.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		h.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// holds compares the whole root, so it also sees temporaries.
func (h *host) holds(want tree) {
	h.Helper()
	h.equal("the host", want, h.tree())
}

func (h *host) changed(outcome Outcome, want ...string) {
	h.Helper()
	var got []string
	for _, change := range outcome.Changes {
		got = append(got, strings.TrimPrefix(change.Path, h.root+"/"))
	}
	h.equal("changes", want, got)
}

func (h *host) fails(err, kind error, text string) {
	h.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		h.Fatalf("got the error %v; want %q with %q", err, kind, text)
	}
}

func (h *host) warned(outcome Outcome, text string) {
	h.Helper()
	if len(outcome.Warnings) != 1 || !strings.Contains(outcome.Warnings[0], text) {
		h.Fatalf("got the warnings %q; want one with %q", outcome.Warnings, text)
	}
}

// stored is a path in the installer's folder.
func (h *host) stored(elements ...string) string {
	return filepath.Join(h.in.store.Dir, filepath.Join(elements...))
}
