package install

import (
	"os"
	"testing"

	"saltbridge/saltbridge/install/fault"
)

func TestRollbackOnlyOfTheSameRun(t *testing.T) {
	h := newHost(t)
	request := h.request("tool", "me", file("x"))
	request.RunID = "first"
	h.apply(h.plan(request))

	// Refreshing a receipt is no change, so it does not claim the last one.
	request.RunID, request.Entries[0].Origin = "second", &Origin{Image: "newer"}
	h.changed(h.apply(h.plan(request)))
	_, err := h.in.PlanRollback(h.Context(), h.path("tool"), "second")
	h.fails(err, fault.OtherRun, "")

	plan, err := h.in.PlanRollback(h.Context(), h.path("tool"), "first")
	h.must(err)
	h.changed(h.apply(plan), "tool")
}

func TestRollbackAcrossFilesystems(t *testing.T) {
	h := hostIn(t, memory(t), t.TempDir())
	h.install("bin", "me", versionOne)
	h.install("bin", "me", versionTwo)
	h.checkKeptCopiesAreHarmless()
	h.rollback("bin")
	h.equal("bin", versionOne, h.read(h.path("bin")))
}

func TestRollbackRestoresTheOldOrigin(t *testing.T) {
	h := newHost(t)
	for _, version := range []string{"one", "two"} {
		request := h.request("tool", "me", file(version))
		request.Entries[0].Origin = &Origin{Image: version}
		h.apply(h.plan(request))
	}
	h.equal("origin", "one", h.rollback("tool").Changes[0].Origin.Image)
	managed, _, err := h.in.Inventory(h.Context(), h.root)
	h.must(err)
	one := entryOf(".", "file 755 one").State
	h.equal("inventory", []Managed{{Path: h.path("tool"), Owners: []string{"me"}, Origin: Origin{Image: "one"}, Installed: one, Now: &one}}, managed)
}

func TestKeepingLeavesOtherHardLinksAlone(t *testing.T) {
	h := newHost(t)
	h.install("tool", "me", tree{".": "file 4755 one"})
	h.must(os.Link(h.path("tool"), h.path("other")))
	h.install("tool", "me", file("two"))
	h.holds(tree{"tool": "file 755 two", "other": "file 4755 one"})
	h.put(tree{"other": "file 755 edited"})
	h.rollback("tool")
	h.holds(tree{"tool": "file 4755 one", "other": "file 755 edited"})
}

func TestDamagedKeptCopyIsNotInstalled(t *testing.T) {
	h := newHost(t)
	h.install("tool", "me", file("one"))
	writer, err := os.OpenFile(h.path("tool"), os.O_WRONLY, 0)
	h.must(err)
	defer writer.Close()
	h.install("tool", "me", file("two"))
	_, err = writer.WriteString("bad")
	h.must(err)
	_, err = h.in.PlanRollback(h.Context(), h.path("tool"), "")
	h.fails(err, fault.Corrupt, "kept copy")
}

func TestRollbackSparesWhatOthersDidSince(t *testing.T) {
	h := newHost(t)
	h.install("bin", "me", tree{"shared": "file 755 s", "edited": "file 755 e", "mine": "file 755 m"})
	h.install("bin/shared", "other", file("s"))
	h.put(tree{"bin/edited": "file 755 by hand"})
	outcome := h.rollback("bin")
	h.changed(outcome, "bin/mine")
	h.equal("warnings", []string{
		h.path("bin/shared") + ` is also wanted by "other", so it was left in place`,
		h.path("bin/edited") + " was changed after it was installed, so it was left in place",
	}, outcome.Warnings)

	h.install("bin", "me", tree{"edited": "file 755 e"})
	h.install("bin/edited", "other", file("later"))
	_, err := h.in.PlanRollback(h.Context(), h.path("bin"), "")
	h.fails(err, fault.Conflict, `since been installed by "other"`)
}

func TestRollbackRemakesAMissingDirectory(t *testing.T) {
	h := newHost(t)
	h.install("bin/tool", "me", file("one"))
	h.install("bin/tool", "me", file("two"))
	h.must(os.RemoveAll(h.path("bin")))
	h.rollback("bin/tool")
	h.holds(tree{"bin": "dir 755", "bin/tool": "file 755 one"})
}
