package install

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/fault"
	"saltbridge/saltbridge/install/journal"

	"golang.org/x/sys/unix"
)

// inRun installs as a Salt state does. The job is named "RUN STATE".
func (h *host) inRun(run, state, destination string, wanted tree, unreported ...string) *Installer {
	h.Helper()
	in := h.in.For(Caller{Job: run + " " + state, State: state, Unreported: unreported})
	request := h.request(destination, state, wanted)
	request.RunID = run
	plan, err := in.Plan(h.Context(), request)
	h.must(err)
	h.apply(plan)
	return in
}

func (h *host) rollbackRun(run, path string) Outcome {
	h.Helper()
	plan, err := h.in.PlanRollback(h.Context(), h.path(path), run)
	h.must(err)
	return h.apply(plan)
}

func (h *host) cannotRollBack(run, path string, kind error, text string) {
	h.Helper()
	_, err := h.in.PlanRollback(h.Context(), h.path(path), run)
	h.fails(err, kind, text)
}

func (h *host) keptFolders() []string {
	folders, err := filepath.Glob(h.stored(keptDir, "*"))
	h.must(err)
	return folders
}

// release has states that share a folder, a subdirectory and a file, overwrite
// one another, and install beside and inside that folder.
func (h *host) release(run, version string) {
	text := "file 644 " + version
	h.inRun(run, "a", "app/bin", tree{"a": text, "lib": "dir 755", "lib/a": text, version: "dir 755", version + "/both": text})
	h.inRun(run, "b", "app/bin", tree{"b": text, "lib": "dir 755", "lib/b": text, version: "dir 755", version + "/both": text})
	h.inRun(run, "inside", "app/bin/lib/c", tree{".": text})
	h.inRun(run, "beside", "app/conf", tree{".": text})
	h.inRun(run, "again", "app/conf", tree{".": text + " again"})
}

func TestAllThatARunChangedGoesBack(t *testing.T) {
	for _, run := range []string{"second", ""} {
		for _, paths := range [][]string{{"app"}, {"."}, {"link"}, {"app/bin", "app/conf"}, {"app/bin/lib/a", "app/bin/lib", "app"}} {
			t.Run(fmt.Sprint(run, paths), func(t *testing.T) {
				h := newHost(t)
				h.put(tree{"link": "link app"})
				h.release("first", "1")
				h.inRun("first", "untouched", "app/doc", file("1"))
				before := h.tree()
				h.release("second", "2")
				for _, path := range paths {
					h.equal("warnings", []string(nil), h.rollbackRun(run, path).Warnings)
				}
				h.holds(before)
				for _, path := range paths {
					h.cannotRollBack(run, path, fault.NoChange, "already")
				}
				h.equal("drift", map[string]bool{}, h.drifted())
			})
		}
	}
}

func TestAFirstRunGoesBackWithoutATrace(t *testing.T) {
	h := newHost(t)
	h.release("first", "1")
	h.inRun("first", "only claims", "app/bin/a", tree{".": "file 644 1"})
	h.rollbackRun("first", "app")
	h.holds(tree{})
	receipts, _ := disk.List(h.stored(receiptsDir))
	h.equal("ledgers", 0, len(receipts))
}

func TestOnlyWhatLiesAtThePathGoesBack(t *testing.T) {
	h := newHost(t)
	h.install("bin", "me", versionOne)
	h.install("bin", "me", versionTwo)
	h.install("bin2", "me", file("a neighbour"))
	h.cannotRollBack("", "bin/same", fault.NoChange, "")
	h.changed(h.rollback("bin/tool"), "bin/tool")
	h.changed(h.rollback("bin/gone/deep/file"), "bin/gone/deep/file")
	h.equal("a directory above it", "dir 750", h.tree()["bin/gone/deep"])
	h.rollback("bin")
	h.equal("bin", versionOne, h.read(h.path("bin")))
	h.equal("bin2", "file 755 a neighbour", h.tree()["bin2"])
}

func TestWhatWasInstalledThroughALinkLiesBelowThePath(t *testing.T) {
	h := newHost(t)
	h.put(tree{"app": "dir 755", "app/bin": "link ../disk", "disk": "dir 755"})
	h.inRun("first", "tool", "app/bin/tool", file("1"))
	h.inRun("second", "tool", "app/bin/tool", file("2"))
	h.changed(h.rollbackRun("second", "app"), "disk/tool")
	h.cannotRollBack("", "disk/tool", fault.NoChange, "already")
}

func TestCallsOutsideARunGoBackTogether(t *testing.T) {
	for calls, want := range map[string]string{
		"bin=1 conf=1 bin=2 conf=2": "bin=1 conf=1",
		"bin=1 bin=2 conf=1 conf=2": "bin=1 conf=1",
		"conf=1 bin=1 bin=2":        "bin=1 conf=1",
		"bin=1 bin=2 conf=1":        "bin=1",
		"bin=1 conf=1":              "",
		".=1 bin=1 bin=2":           "bin=1 x=1",
		".=1 .=2 bin=1":             "x=1",
		"bin=1 bin=2 .=1 .=2":       "bin=2 x=1",
	} {
		h := newHost(t)
		h.put(tree{"app": "dir 755"})
		for call := range strings.FieldsSeq(calls) {
			if name, version, _ := strings.Cut(call, "="); name == "." {
				h.install("app", name, tree{"x": "file 755 " + version})
			} else {
				h.install("app/"+name, name, file(version))
			}
		}
		h.rollback("app")
		wanted := tree{}
		for item := range strings.FieldsSeq(want) {
			name, version, _ := strings.Cut(item, "=")
			wanted[name] = "file 755 " + version
		}
		h.equal(calls, wanted, h.read(h.path("app")))
		h.cannotRollBack("", "app", fault.NoChange, "already")
	}
}

func TestAChangeBelongsToTheRunThatIsToldOfIt(t *testing.T) {
	for _, version := range []string{"2", "3"} {
		h := newHost(t)
		h.inRun("first", "a", "bin", tree{"a": "file 755 1"})
		h.inRun("first", "b", "bin", tree{"b": "file 755 1"})
		before := h.tree()
		h.inRun("died", "a", "bin", tree{"a": "file 755 2"})
		h.inRun("told", "b", "bin", tree{"b": "file 755 2"})
		in := h.inRun("told", "a", "bin", tree{"a": "file 755 " + version}, "died a")
		h.must(in.HandOver(h.Context(), h.path("bin"), "told"))
		h.cannotRollBack("died", "bin", fault.OtherRun, "")
		h.rollbackRun("told", "bin")
		h.holds(before)
	}
}

func TestARepairIsNoRelease(t *testing.T) {
	version := func(v string) tree { return tree{"sub": "dir 750", "sub/tool": "file 755 " + v, "link": "link " + v} }
	for name, spoil := range map[string]func(h *host) error{
		"edited":              func(h *host) error { return os.WriteFile(h.path("opt/app/sub/tool"), []byte("edited"), 0) },
		"removed":             func(h *host) error { return os.Remove(h.path("opt/app/sub/tool")) },
		"chmod":               func(h *host) error { return os.Chmod(h.path("opt/app/sub/tool"), 0o600) },
		"chmod of a folder":   func(h *host) error { return os.Chmod(h.path("opt/app/sub"), 0o777) },
		"chmod of the top":    func(h *host) error { return os.Chmod(h.path("opt/app"), 0o777) },
		"removed with parent": func(h *host) error { return os.RemoveAll(h.path("opt")) },
		"a link moved": func(h *host) error {
			return errors.Join(os.Remove(h.path("opt/app/link")), os.Symlink("x", h.path("opt/app/link")))
		},
		"a folder made a file": func(h *host) error {
			return errors.Join(os.RemoveAll(h.path("opt/app/sub")), os.WriteFile(h.path("opt/app/sub"), nil, 0o600))
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			h.inRun("first", "app", "opt/app", version("1"))
			one := h.tree()
			h.inRun("second", "app", "opt/app", version("2"))
			two := h.tree()
			h.must(spoil(h))
			h.equal("any drift", true, len(h.drifted()) > 0)
			h.inRun("repair", "app", "opt/app", version("2"))
			h.holds(two)
			h.equal("drift", map[string]bool{}, h.drifted())
			h.cannotRollBack("repair", "opt/app", fault.OtherRun, "")
			h.rollback("opt/app")
			h.holds(one)
		})
	}
}

func TestDriftThatAReleaseMendedDoesNotComeBack(t *testing.T) {
	h := newHost(t)
	one := tree{"same": "file 644 same", "chmod": "file 4755 1", "edited": "file 644 1"}
	h.install("bin", "me", one)
	h.put(tree{"bin/same": "file 644 edited", "bin/edited": "file 644 edited"})
	h.must(os.Chmod(h.path("bin/chmod"), 0o777))
	h.install("bin", "me", tree{"same": "file 644 same", "chmod": "file 755 2", "edited": "file 644 2"})
	h.warned(h.rollback("bin"), "edited had been edited before")
	one["edited"] = "file 644 edited"
	h.equal("bin", one, h.read(h.path("bin")))
}

func TestKeptChangesAreBounded(t *testing.T) {
	for name, want := range map[string]int{"one owner": 1, "an owner for each version": 1, "and a file for each": keptRuns + 1} {
		h := newHost(t)
		for i := range 2 * keptRuns {
			version, owner, path := fmt.Sprint(i), "me", "tool"
			if name != "one owner" {
				owner = version
			}
			if want > 1 {
				path = version
			}
			h.inRun(version, owner, "bin", tree{path: "file 755 " + version})
		}
		h.equal(name, want, len(h.keptFolders()))
	}
}

func (h *host) drifted() map[string]bool {
	h.Helper()
	managed, _, err := h.in.Inventory(h.Context(), h.root)
	h.must(err)
	drifted := map[string]bool{}
	for _, one := range managed {
		if !one.Installed.Equal(one.Now) {
			drifted[strings.TrimPrefix(one.Path, h.root+"/")] = true
		}
	}
	return drifted
}

func TestOnlyFoldersThatAnInstallMadeDrift(t *testing.T) {
	for _, c := range []struct {
		path   string
		mode   uint32
		drifts bool
	}{
		{"made/own", 0o777, true}, {"made/own", 0o700, true},
		{"made/shared", 0o777, true}, {"made/shared", 0o700, false},
		{"made", 0o777, true}, {"made", 0o700, false},
		{"found", 0o777, false}, {"found/sub", 0o777, false},
	} {
		h := newHost(t)
		h.put(tree{"found": "dir 755", "found/sub": "dir 755"})
		converge := func() {
			h.install("made", "b", tree{"shared": "dir 755"})
			h.install("made", "a", tree{"own": "dir 755", "shared": "dir 755"})
			h.install("found", "a", tree{"sub": "dir 755"})
		}
		converge()
		h.must(unix.Chmod(h.path(c.path), c.mode))
		h.equal(fmt.Sprint(c), c.drifts, h.drifted()[c.path])
		converge()
		h.equal(fmt.Sprint(c, " is mended"), c.drifts, h.tree()[c.path] == "dir 755")
		h.equal("drift", map[string]bool{}, h.drifted())
	}
}

func TestADestinationThatWasPreparedAnewKeepsItsMode(t *testing.T) {
	h := newHost(t)
	h.install("bin", "me", tree{"tool": "file 755 x"})
	h.must(os.RemoveAll(h.path("bin")))
	h.put(tree{"bin": "dir 775"})
	h.changed(h.install("bin", "me", tree{"tool": "file 755 x"}), "bin/tool")
	h.equal("drift", map[string]bool{}, h.drifted())
}

func TestCleanLeavesTheOwnersOtherDestinationAlone(t *testing.T) {
	h := newHost(t)
	h.install("app/plugins", "me", tree{"p": "file 755 p"})
	h.changed(h.install("app", "me", tree{"a": "file 755 a"}), "app/a")
}

// TestRandomRunsGoBackWhole has states install over and into one another.
func TestRandomRunsGoBackWhole(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			random, h := rand.New(rand.NewPCG(seed, 1)), newHost(t)
			h.put(tree{"app": "dir 755"})
			for number := range 3 {
				run, before := fmt.Sprint("run ", number), h.tree()
				for range 4 {
					destination := []string{"app", "app", "app/a", "app/b/c"}[random.IntN(4)]
					request := h.request(destination, fmt.Sprint(random.IntN(2)), randomTree(random, tree{}, ".", 1))
					request.RunID = run
					// Many requests meet something in their way.
					if plan, err := h.in.Plan(h.Context(), request); err == nil {
						h.apply(plan)
					}
				}
				if changed := h.tree(); random.IntN(2) == 0 && !maps.Equal(before, changed) {
					h.checkReported(h.rollbackRun(run, "app"), changed, before)
					h.holds(before)
				}
			}
		})
	}
}

// keepAsTheFirstRelease leaves version 2 of a tool, with version 1 kept.
func (h *host) keepAsTheFirstRelease() {
	h.put(tree{"tool": "file 755 2"})
	h.must(h.in.store.MakeFolders())
	state := func(text string) string {
		return fmt.Sprintf(`{"kind":"file","sha256":"%s","size":1,"mode":493,"uid":%d,"gid":%d}`,
			entryOf("", "file 755 "+text).SHA256, os.Geteuid(), os.Getegid())
	}
	folder := h.stored(keptDir, key(h.path("tool")))
	h.must(os.Mkdir(folder, 0o700))
	for name, text := range map[string]string{
		"intent": fmt.Sprintf(`{"format":1,"id":"18c0000000000000abcdefgh","destination":%q,"owner":"tool","run_id":"died","dirs":[%q]}`,
			h.path("tool"), h.root),
		"journal": fmt.Sprintf(`{"format":1,"steps":[{"path":%q,"old":%s,"new":%s,"top":0}]}`, h.path("tool"), state("1"), state("2")),
		"0":       "1",
	} {
		h.must(os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600))
	}
}

func TestALostRepairHandsOverNoChangeOfTheFirstRelease(t *testing.T) {
	h := newHost(t)
	h.keepAsTheFirstRelease()
	h.inRun("converged", "tool", "tool", file("2"))
	h.put(tree{"tool": "file 755 edited"})
	h.inRun("lost", "tool", "tool", file("2"))
	in := h.inRun("told", "tool", "tool", file("2"), "lost tool")
	h.must(in.HandOver(h.Context(), h.path("tool"), "told"))
	h.cannotRollBack("told", "tool", fault.OtherRun, "")
	h.rollback("tool")
	h.holds(tree{"tool": "file 755 1"})
}

func TestAChangeThatTheFirstReleaseKept(t *testing.T) {
	h := newHost(t)
	h.keepAsTheFirstRelease()
	in := h.inRun("told", "tool", "tool", file("3"), "a job that it does not name")
	h.must(in.HandOver(h.Context(), h.path("tool"), "told"))
	h.rollbackRun("told", "tool")
	h.holds(tree{"tool": "file 755 1"})
	h.inRun("next", "tool", "tool", file("4"))
	h.equal("kept changes", 1, len(h.keptFolders()))
}

func TestARepairThatTheFirstReleaseKeptIsNotRolledBack(t *testing.T) {
	h := newHost(t)
	h.install("tool", "me", file("edited"))
	h.install("tool", "me", file("2"))
	// That release kept a repair as it kept any other change.
	path := filepath.Join(h.keptFolders()[0], journalFile)
	var recorded struct {
		disk.Versioned
		Steps []journal.Step `json:"steps"`
	}
	_, err := disk.ReadRecord(path, &recorded)
	h.must(err)
	recorded.Steps[0].Receipt.State = *recorded.Steps[0].New
	h.must(h.in.store.Disk.RewriteRecord(path, &recorded))
	h.cannotRollBack("", "tool", fault.NoChange, "only repaired drift")
}
