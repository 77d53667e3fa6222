package install

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"saltbridge/saltbridge/install/fault"
	"saltbridge/saltbridge/install/receipt"
	"saltbridge/saltbridge/statedir"
)

func (h *host) planUninstall(removal Removal) *Plan {
	h.Helper()
	if removal.Path != "" {
		removal.Path = h.path(removal.Path)
	}
	plan, err := h.in.PlanUninstall(h.Context(), removal)
	h.must(err)
	return plan
}

func (h *host) uninstall(removal Removal) Outcome {
	h.Helper()
	return h.apply(h.planUninstall(removal))
}

func (h *host) prune(before time.Time) Pruned {
	h.Helper()
	predicted, err := h.in.Prune(h.Context(), before, true)
	h.must(err)
	pruned, err := h.in.Prune(h.Context(), before, false)
	h.must(err)
	h.equal("what was pruned", predicted, pruned)
	return pruned
}

func TestAnUninstallLeavesTheHostAsItWas(t *testing.T) {
	for _, removal := range []Removal{{Path: "opt/cni/bin"}, {Path: "opt"}, {Owner: "me"}} {
		h := newHost(t)
		installAll(versionOne, versionTwo)(h)
		installed := h.tree()
		h.checkReported(h.uninstall(removal), installed, tree{})
		h.holds(tree{})
		h.equal("receipts", tree{}, h.read(h.stored(receiptsDir)))
		h.equal("kept changes", 1, len(h.keptFolders()))
		_, err := h.in.PlanUninstall(h.Context(), Removal{Owner: "me"})
		h.fails(err, fault.NoChange, "")

		h.rollback(destination)
		h.holds(installed)
		h.changed(h.install(destination, "me", versionTwo))
		h.uninstall(removal)
		h.holds(tree{})
	}
}

func TestAnUninstallLeavesWhatIsNotOnlyItsOwn(t *testing.T) {
	h := newHost(t)
	h.put(tree{"bin": "dir 755", "bin/found": "file 644 x", "bin/replaced": "file 600 theirs", "bin/link": "link found"})
	wanted := tree{"found": "file 644 x", "edited": "file 644 x", "shared": "file 644 x", "own": "file 644 x", "link": "file 644 x"}
	for _, version := range []string{"1", "2", "3"} {
		wanted["replaced"] = "file 644 " + version
		h.install("bin", "me", wanted)
	}
	h.install("bin", "other", tree{"shared": "file 644 x"})
	h.put(tree{"bin/edited": "file 644 by hand", "bin/foreign": "file 644 x"})
	h.prune(time.Now())
	installed := h.tree()
	for range 2 {
		h.install("bin", "me", wanted)
		h.put(tree{"bin/edited": "file 644 by hand"})
		outcome := h.uninstall(Removal{Path: "bin", Owner: "me"})
		h.equal("left", map[string]Reason{h.path("bin/found"): Found, h.path("bin/edited"): Edited, h.path("bin/shared"): Shared}, outcome.Left)
		h.holds(tree{
			"bin": "dir 755", "bin/found": "file 644 x", "bin/replaced": "file 600 theirs", "bin/link": "link found",
			"bin/edited": "file 644 by hand", "bin/foreign": "file 644 x", "bin/shared": "file 644 x",
		})
		h.rollback("bin")
		h.holds(installed)
	}
}

func TestTheLastUninstallRemovesASharedDirectory(t *testing.T) {
	h := newHost(t)
	h.install("opt/app", "a", tree{"lib": "dir 750", "lib/a": "file 644 a"})
	h.install("opt/app/lib/b", "b", file("b"))
	h.install("opt/etc/c", "c", file("c"))
	for _, owner := range []string{"a", "c", "b"} {
		h.uninstall(Removal{Owner: owner})
	}
	h.holds(tree{})
}

func TestAParentThatSomebodySetUpStays(t *testing.T) {
	h := newHost(t)
	h.install("srv/tool", "me", file("x"))
	h.put(tree{"srv": "dir 750"})
	h.uninstall(Removal{Path: "srv/tool"})
	h.holds(tree{"srv": "dir 750"})
}

// Those receipts name no originals and no parents, and the kept folder has no ID.
func TestWhatTheFirstReleaseReplacedComesBack(t *testing.T) {
	for _, upgrades := range []bool{false, true} {
		h := newHost(t)
		h.put(tree{"tool": "file 700 theirs"})
		h.install("tool", "me", file("1"))
		h.must(os.Rename(h.keptFolders()[0], h.stored(keptDir, key(h.path("tool")))))
		path := h.stored(receiptsDir, key(h.root))
		ledger, err := receipt.ReadLedger(path)
		h.must(err)
		ledger.Receipts["tool"].Original = nil
		h.must(h.in.store.Disk.RewriteRecord(path, ledger))
		h.must(os.RemoveAll(h.stored(originalsDir)))
		if upgrades {
			h.install("tool", "me", file("2"))
		}
		h.uninstall(Removal{Path: "tool"})
		h.holds(tree{"tool": "file 700 theirs"})
	}
}

func TestACallByHandIsNoSecondOwner(t *testing.T) {
	one, two := tree{"lib": "dir 755", "lib/old": "file 644 1", "tool": "file 755 1"}, tree{"tool": "file 755 2"}
	for _, order := range [][]string{{"state", "hand"}, {"hand", "state"}} {
		h := newHost(t)
		for _, owner := range order {
			request := fromImage(h.request("app", owner, one), "i:1")
			request.ByHand = owner == "hand"
			h.apply(h.plan(request))
			if owner == order[0] {
				h.put(tree{"app/tool": "file 755 edited"})
			}
		}
		h.equal("warnings", []string(nil), h.apply(h.plan(fromImage(h.request("app", "state", two), "i:2"))).Warnings)
		h.holds(tree{"app": "dir 755", "app/tool": "file 755 2"})
	}
}

func TestPruneEndsTheWaysBackByAge(t *testing.T) {
	h := newHost(t)
	twoRevisions(h)
	h.equal("young copies", Pruned{}, h.prune(time.Now().Add(-time.Hour)))
	h.prune(time.Now())
	h.equal("versions", []string{"2"}, h.versions())
	h.cannotReturn("", "", fault.NoRevision, "not kept")
	h.cannotRollBack("", "conf", fault.NoChange, "")

	h.uninstall(Removal{Release: "app"})
	h.holds(tree{"conf": "file 644 original"})
	held := statedir.Measure(h.in.KeptDirs()...).Bytes
	h.equal("freed", held, h.prune(time.Now()).Freed)
	h.cannotReturn("", "", fault.NoRelease, "")
	left, err := filepath.Glob(h.stored("[kor]*", "*"))
	h.must(err)
	h.equal("what is left", []string(nil), left)
}

func TestUninstallsAreBounded(t *testing.T) {
	h := newHost(t)
	for i := range mostKeptUninstalls + 2 {
		name := strconv.Itoa(i)
		h.apply(h.plan(h.request(name, name, file("x"))))
		h.uninstall(Removal{Path: name})
	}
	h.equal("kept changes", mostKeptUninstalls, len(h.keptFolders()))
}
