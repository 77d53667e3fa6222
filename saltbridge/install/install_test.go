package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/fault"
	"saltbridge/saltbridge/install/journal"

	"golang.org/x/sys/unix"
)

func file(content string) tree { return tree{".": "file 755 " + content} }

func TestPlanningWritesNothing(t *testing.T) {
	h := newHost(t)
	h.changed(h.plan(h.request("a/b", "me", tree{"x": "file 644 x", "empty": "dir 700"})).Outcome, "a/b/empty", "a/b/x")
	h.holds(tree{})
	if _, err := os.Lstat(h.state); err == nil {
		t.Fatal("the installer's folder was made")
	}
}

func TestConvergedApplyTouchesNothing(t *testing.T) {
	h := newHost(t)
	h.install("bin", "me", versionOne)
	h.equal("steps", []string(nil), h.record(h.plan(h.request("bin", "me", versionOne))))
}

func TestDriftIsRepaired(t *testing.T) {
	for name, spoil := range map[string]func(h *host, path string){
		"removed": func(h *host, path string) { h.must(os.Remove(path)) },
		"chmod":   func(h *host, path string) { h.must(os.Chmod(path, 0o700)) },
		"edited at once, with size and mtime put back": func(h *host, path string) {
			info, err := os.Stat(path)
			h.must(errors.Join(err, os.WriteFile(path, []byte("bad!"), 0), os.Chtimes(path, time.Time{}, info.ModTime())))
		},
		"replaced by a link": func(h *host, path string) { h.must(errors.Join(os.Remove(path), os.Symlink("elsewhere", path))) },
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			h.install("tool", "me", file("good"))
			spoil(h, h.path("tool"))
			h.changed(h.install("tool", "me", file("good")), "tool")
			h.holds(tree{"tool": "file 755 good"})
		})
	}
}

func TestRightFileIsAdoptedButNeverCleaned(t *testing.T) {
	h := newHost(t)
	theirs := tree{"bin": "dir 700", "bin/tool": "file 755 x"}
	h.put(theirs)
	h.changed(h.install("bin", "me", tree{"tool": "file 755 x"}))
	h.changed(h.install("bin", "me", tree{}))
	h.holds(theirs)
}

func TestCleanRemovesOnlyTheOwnersFiles(t *testing.T) {
	h := newHost(t)
	h.install("bin", "a", tree{"a": "file 755 a", "both": "file 755 x", "edited": "file 755 e", "sub": "dir 755", "sub/a": "file 644 a"})
	h.install("bin", "b", tree{"b": "file 755 b"})
	h.changed(h.install("bin/both", "b", file("x")))
	h.put(tree{"bin/foreign": "file 644 f", "bin/sub/foreign": "file 644 f", "bin/edited": "file 755 mine now"})

	keeping := h.request("bin", "a", tree{})
	keeping.Clean = false
	h.changed(h.apply(h.plan(keeping)))

	outcome := h.install("bin", "a", tree{})
	h.changed(outcome, "bin/a", "bin/sub/a")
	h.warned(outcome, "edited was changed after it was installed")
	h.changed(h.install("bin", "b", tree{}), "bin/b", "bin/both")
}

func TestTakingOverAnothersFileWarns(t *testing.T) {
	h := newHost(t)
	h.install("bin", "a", tree{"tool": "file 755 a"})
	h.warned(h.install("bin/tool", "b", file("b")), `installed differently by "a"`)
	h.changed(h.install("bin", "a", tree{}))
}

func TestLinksAreNeverWrittenThrough(t *testing.T) {
	h := newHost(t)
	h.put(tree{"outside": "dir 755", "outside/file": "file 644 safe", "bin": "dir 755", "bin/sub": "link ../outside", "tool": "link outside/file"})
	h.install("tool", "me", file("x"))
	_, err := h.in.Plan(h.Context(), h.request("bin", "me", tree{"sub": "dir 755", "sub/file": "file 644 x"}))
	h.fails(err, fault.Refused, "would hide")
	h.holds(tree{
		"outside": "dir 755", "outside/file": "file 644 safe", "tool": "file 755 x",
		"bin": "dir 755", "bin/sub": "link ../outside",
	})
}

func TestLinkThatAppearsAfterPlanningIsNotFollowed(t *testing.T) {
	h := newHost(t)
	h.put(tree{"outside": "dir 755", "bin/sub": "dir 755"})
	plan := h.plan(h.request("bin", "me", tree{"sub": "dir 755", "sub/file": "file 644 x"}))
	h.must(errors.Join(os.Remove(h.path("bin/sub")), os.Symlink("../outside", h.path("bin/sub"))))
	_, err := plan.Apply(h.Context(), Hooks{})
	h.fails(err, fault.Refused, "would hide")
	h.equal("outside", tree{}, h.read(h.path("outside")))
}

func TestTwoSpellingsShareOneReceipt(t *testing.T) {
	h := newHost(t)
	h.put(tree{"usr/bin": "dir 755", "bin": "link usr/bin"})
	h.changed(h.install("bin/tool", "me", file("x")), "bin/tool")
	if h.plan(h.request("usr/bin/tool", "me", file("x"))).Pending() {
		t.Fatal("the other spelling has work")
	}
	h.changed(h.rollback("usr/bin/tool"), "usr/bin/tool")
}

func TestRefusals(t *testing.T) {
	h := newHost(t)
	h.put(tree{"dir": "dir 755", "file": "file 644 x", "dangling": "link nowhere"})
	h.must(unix.Mkfifo(h.path("pipe"), 0o600))
	h.install("mine", "me", tree{"sub": "dir 755"})
	h.put(tree{"mine/sub/theirs": "file 644 x"})
	for _, c := range []struct {
		destination string
		wanted      tree
		kind        error
		text        string
	}{
		{"dir", file("x"), fault.Refused, "includes the file's name"},
		{"file", tree{}, fault.Refused, "is a file, where a directory"},
		{"file/tool", file("x"), fault.Refused, "file is not a directory"},
		{"file/far/tool", file("x"), fault.Refused, "file is not a directory"},
		{"dangling/tool", file("x"), fault.Refused, "nowhere, which does not exist"},
		{"pipe", file("x"), fault.Refused, "device, pipe or socket"},
		{"mine", tree{"sub": "file 644 x"}, fault.Refused, "holds other files"},
		{"new", tree{"../x": "file 644 x"}, fault.Invalid, "not a plain path"},
		{"new", tree{"/x": "file 644 x"}, fault.Invalid, "not a plain path"},
		{"new", tree{"l": "link ../x"}, fault.Invalid, "leaves the destination"},
		{"new", tree{"l": "link /x"}, fault.Invalid, "leaves the destination"},
		{"new", tree{"l": "link d", "l/x": "file 644 x"}, fault.Invalid, "not inside a listed directory"},
		{"new", tree{"caf\xe9": "file 644 x"}, fault.Invalid, "UTF-8"},
		{"new", tree{journal.TemporaryPrefix + "x": "file 644 x"}, fault.Invalid, "reserved"},
	} {
		_, err := h.in.Plan(h.Context(), h.request(c.destination, "me", c.wanted))
		h.fails(err, c.kind, c.text)
	}
}

func TestBadContentChangesNothing(t *testing.T) {
	source := memory(t) + "/source"
	trusted := func(content string) func(context.Context) (io.ReadCloser, error) {
		return func(context.Context) (io.ReadCloser, error) {
			if err := os.WriteFile(source, []byte(content), 0o600); err != nil {
				return nil, err
			}
			return os.Open(source)
		}
	}
	for text, open := range map[string]func(context.Context) (io.ReadCloser, error){
		"has sha256":              entryOf("", "file 644 evil").Open,
		"ends after 2 of 4 bytes": trusted("go"),
		"longer than 4 bytes":     trusted("goodness"),
	} {
		h := newHost(t)
		request := h.request("a/b", "me", tree{"first": "file 644 fine", "second": "file 644 good"})
		request.Entries[2].Open = open
		_, err := h.plan(request).Apply(h.Context(), Hooks{})
		h.fails(err, fault.Corrupt, text)
		h.holds(tree{})
	}
}

func TestTheSourcesOwnTroubleIsNotTheDestinations(t *testing.T) {
	h := newHost(t)
	request := h.request("tool", "me", file("one"))
	request.Entries[0].Open = func(context.Context) (io.ReadCloser, error) {
		return nil, fmt.Errorf("the cache is full: %w", unix.ENOSPC)
	}
	_, err := h.plan(request).Apply(h.Context(), Hooks{})
	h.fails(err, unix.ENOSPC, "the cache is full")
}

func TestCancelAtEachStepIsAllOrNothing(t *testing.T) {
	for step, reached := 0, true; reached; step++ {
		h := newHost(t)
		h.install("bin", "me", versionOne)
		before, plan, n := h.tree(), h.plan(h.request("bin", "me", versionTwo)), 0
		ctx, cancel := context.WithCancel(h.Context())
		h.in.store.Disk = disk.Writer{Workers: 1, Before: func(string, string) error {
			if n++; n > step {
				cancel()
			}
			return nil
		}}
		_, err := plan.Apply(ctx, Hooks{})
		if reached = err != nil; reached {
			h.fails(err, context.Canceled, "")
			h.holds(before)
		} else {
			h.equal("bin", versionTwo, h.read(h.path("bin")))
		}
		cancel()
	}
}

func TestWaitForTheLockEndsWithTheContext(t *testing.T) {
	h := newHost(t)
	h.install("tool", "me", file("one"))
	held, err := h.in.store.Lock(h.Context(), "/")
	h.must(err)
	ctx, cancel := context.WithCancel(h.Context())
	_, err = h.plan(h.request("tool", "me", file("two"))).Apply(ctx, Hooks{Begin: func(string) error { cancel(); return nil }})
	h.fails(err, context.Canceled, "install lock")
	h.must(held.Close())
	h.install("tool", "me", file("two"))
}

func TestOvertakenInstallReportsWhatItReallyDid(t *testing.T) {
	h := newHost(t)
	plan := h.plan(h.request("new/bin", "me", tree{"a": "file 755 a", "b": "file 755 b"}))
	h.install("new/bin/a", "other", file("a"))
	var announced Outcome
	outcome, err := plan.Apply(h.Context(), Hooks{Staged: func(_ string, o Outcome) error { announced = o; return nil }})
	h.must(err)
	h.changed(outcome, "new/bin/b")
	h.changed(announced, "new/bin/b")
}

func TestParallelInstallsIntoOneNewDirectory(t *testing.T) {
	h := newHost(t)
	want := tree{"opt": "dir 755", "opt/bin": "dir 755"}
	var group sync.WaitGroup
	for i := range 16 {
		name := fmt.Sprint("opt/bin/", i)
		want[name] = "file 755 " + name
		plan := h.plan(h.request(name, name, file(name)))
		group.Go(func() {
			if _, err := plan.Apply(h.Context(), Hooks{}); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	h.holds(want)
	managed, _, err := h.in.Inventory(h.Context(), "/")
	h.must(err)
	h.equal("receipts", 16, len(managed))
}

func TestRecordsOfOtherFormats(t *testing.T) {
	h := newHost(t)
	h.install("tool", "me", file("x"))
	ledger := h.stored(receiptsDir, key(h.root))
	text, err := os.ReadFile(ledger)
	h.must(err)

	h.must(os.WriteFile(ledger, []byte(strings.Replace(string(text), `"format":1`, `"format":2`, 1)), 0))
	_, err = h.in.Plan(h.Context(), h.request("tool", "me", file("x")))
	h.fails(err, fault.Refused, "upgrade saltbridge")

	h.must(os.WriteFile(ledger, text[:len(text)/2], 0))
	h.changed(h.install("tool", "me", file("x")))
}

func TestOldCommitsAreForgotten(t *testing.T) {
	h := newHost(t)
	h.must(h.in.store.MakeFolders())
	for i := range rememberedCommits {
		h.must(os.WriteFile(h.stored(committedDir, fmt.Sprintf("%016x", i)), nil, 0o600))
	}
	id, err := h.applyWith(h.plan(h.request("tool", "me", file("x"))), func(int, string) error { return nil })
	h.must(err)
	h.equal("oldest, next and newest", []bool{false, true, true}, []bool{h.committed("0000000000000000"), h.committed("0000000000000001"), h.committed(id)})
}
