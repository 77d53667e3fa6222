package install

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/fault"
	"saltbridge/saltbridge/install/journal"
)

func (h *host) truncate(path string) {
	h.Helper()
	info, err := os.Stat(path)
	h.must(err)
	h.must(os.Truncate(path, info.Size()/2))
}

func TestADamagedKeptChangeIsNamedAndBlocksNothing(t *testing.T) {
	for _, name := range []string{intentFile, journalFile, "0"} {
		h := newHost(t)
		version := func(run string) { h.inRun(run, "me", "opt/bin", tree{"tool": "file 755 " + run}) }
		h.install("other", "other", file("x"))
		version("first")
		version("second")
		damaged, _ := filepath.Glob(h.stored(keptDir, key(h.path("opt/bin"))+"*", name))
		h.truncate(damaged[0])
		for _, path := range []string{"opt", "opt/bin", "opt/bin/tool"} {
			h.cannotRollBack("", path, fault.Corrupt, damaged[0])
			h.cannotRollBack("second", path, fault.Corrupt, damaged[0])
		}
		h.changed(h.rollback("other"), "other")
		version("third")
		h.rollback("opt")
		h.equal("opt/bin", tree{"tool": "file 755 second"}, h.read(h.path("opt/bin")))
	}
}

func TestLostReceiptsAreNamedOnce(t *testing.T) {
	for _, wanted := range []tree{{"a": "file 755 a"}, {}} {
		h := newHost(t)
		h.install("bin", "me", tree{"a": "file 755 a", "b": "file 755 b"})
		path := h.stored(receiptsDir, key(h.path("bin")))
		h.truncate(path)
		h.warned(h.install("bin", "me", wanted), path)
		h.equal("the next call's warnings", []string(nil), h.install("bin", "me", wanted).Warnings)
	}
}

// crashBefore applies a plan up to the first change of the path.
func (h *host) crashBefore(plan *Plan, verb string, isPath func(string) bool) (id string) {
	crashed := false
	h.in.store.Disk = disk.Writer{Workers: 1, Before: func(doing, path string) error {
		if crashed = crashed || doing == verb && isPath(path); crashed {
			return errors.New("crashed")
		}
		return nil
	}}
	_, _ = plan.Apply(h.Context(), Hooks{Begin: func(begun string) error { id = begun; return nil }})
	h.equal("crashed", true, crashed)
	h.restart()
	return id
}

var (
	pairOne = tree{"a": "file 755 1", "b": "file 755 1"}
	pairTwo = tree{"a": "file 755 2", "b": "file 755 2"}
)

// interruptUpgrade leaves an upgrade of bin between its renames, or just after its commit.
func (h *host) interruptUpgrade(bin string, committed bool) (id string) {
	h.install(bin, "me", pairOne)
	next := h.path(bin + "/b")
	if committed {
		next = h.stored(receiptsDir, key(h.path(bin)))
	}
	return h.crashBefore(h.plan(h.request(bin, "me", pairTwo)), "rename to", func(path string) bool { return path == next })
}

func TestAnInterruptedChangeWithADamagedRecord(t *testing.T) {
	for _, name := range []string{intentFile, journalFile} {
		for committed, want := range map[bool]tree{false: pairOne, true: pairTwo} {
			h := newHost(t)
			path := h.stored(pendingDir, h.interruptUpgrade("bin", committed), name)
			h.truncate(path)
			h.must(h.in.Settle(h.Context(), h.path("elsewhere")))
			if name == journalFile && !committed {
				h.fails(h.in.Settle(h.Context(), h.path("bin")), fault.Corrupt, path)
				h.install("bin", "me", want)
			}
			h.must(h.in.Settle(h.Context(), h.path("bin")))
			h.equal("bin", want, h.read(h.path("bin")))
			h.equal("drift", map[string]bool{}, h.drifted())
		}
	}
}

func TestRecoveryWaitsForTheFilesystem(t *testing.T) {
	for committed, want := range map[bool]tree{false: pairOne, true: pairTwo} {
		h := newHost(t)
		id := h.interruptUpgrade("disk/bin", committed)
		// The record says that this was a mount point. test/files mounts a real one.
		var recorded journal.Intent
		path := h.stored(pendingDir, id, intentFile)
		_, err := disk.ReadRecord(path, &recorded)
		h.must(err)
		recorded.Mounts[0].Point = h.path("disk")
		h.must(h.in.store.Disk.RewriteRecord(path, &recorded))
		h.must(os.Rename(h.path("disk"), h.path("away")))

		h.fails(h.in.CanSettle(id), fault.Unmounted, filepath.Dir(path))
		h.fails(h.in.Settle(h.Context(), h.path("disk/bin")), fault.Unmounted, h.path("disk"))
		h.install("elsewhere", "me", file("x"))
		pending, _ := disk.List(h.stored(pendingDir))
		h.equal("pending", true, slices.Contains(pending, id))

		h.must(os.Rename(h.path("away"), h.path("disk")))
		h.must(h.in.Settle(h.Context(), h.path("disk/bin")))
		h.equal("bin", want, h.read(h.path("disk/bin")))
	}
}

func TestARollbackNeedsEachOfItsFilesystems(t *testing.T) {
	h := newHost(t)
	h.put(tree{"app/disk": "dir 755"})
	for _, version := range []string{"1", "2"} {
		h.inRun(version, "tool", "app/tool", file(version))
		h.inRun(version, "data", "app/disk/data", file(version))
	}
	changes, err := h.in.store.ChangesWhere(func(c *journal.KeptChange) bool { return c.Destination == h.path("app/disk/data") })
	h.must(err)
	changes[0].Mounts[0].Point = h.path("app/disk")
	h.must(h.in.store.Disk.RewriteRecord(h.stored(keptDir, key(changes[0].Destination)+"-"+changes[0].ID, intentFile), &changes[0].Intent))
	h.must(os.Rename(h.path("app/disk"), h.path("away")))
	h.put(tree{"app/disk": "dir 755"})

	h.cannotRollBack("2", "app", fault.Unmounted, h.path("app/disk"))
	h.changed(h.rollbackRun("2", "app/tool"), "app/tool")
}
