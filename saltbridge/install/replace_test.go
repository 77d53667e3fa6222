package install

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/fault"

	"golang.org/x/sys/unix"
)

func TestLinkToADirectoryIsReplacedOnlyByALinkWithinTheDestination(t *testing.T) {
	h := newHost(t)
	h.put(tree{"data": "dir 755", "app": "dir 755", "app/data": "link ../data"})
	for destination, wanted := range map[string]tree{"app": {"data": "dir 755"}, "app/data": {}} {
		_, err := h.in.Plan(h.Context(), h.request(destination, "me", wanted))
		h.fails(err, fault.Refused, "is a link to the directory "+h.path("data"))
	}
	h.put(tree{"app/v1": "dir 755", "app/current": "link v1"})
	h.changed(h.install("app", "me", tree{"v2": "dir 755", "current": "link v2"}), "app/current", "app/v2")
}

func TestOwnLinkToADirectoryMovesWithoutAWarning(t *testing.T) {
	h := newHost(t)
	h.install("app", "me", tree{"v1": "dir 755", "v2": "dir 755", "current": "link v1"})
	h.equal("warnings", []string(nil), h.install("app", "me", tree{"v1": "dir 755", "v2": "dir 755", "current": "link v2"}).Warnings)
}

func TestASlashFollowsTheDestinationsLink(t *testing.T) {
	h := newHost(t)
	h.put(tree{"real": "dir 755", "bin": "link real"})
	request := h.request("bin", "me", tree{"tool": "file 755 x"})
	request.Destination += "/"
	h.changed(h.apply(h.plan(request)), "bin/tool")
	h.holds(tree{"real": "dir 755", "real/tool": "file 755 x", "bin": "link real"})
}

func TestNothingIsInstalledInTheStateFolder(t *testing.T) {
	root := memory(t)
	h := hostIn(t, root, filepath.Join(root, "var/state"))
	h.put(tree{"var/state": "dir 700", "alias": "link var"})
	for destination, wanted := range map[string]tree{
		"var/state":               {},
		"var/state/identity.json": file("x"),
		"alias/state/jobs/x":      file("x"),
		"alias":                   {},
		"var":                     {"state": "dir 755", "state/identity.json": "file 644 x"},
		".":                       {"var": "dir 755", "var/state": "file 644 x"},
	} {
		_, err := h.in.Plan(h.Context(), h.request(destination, "me", wanted))
		h.fails(err, fault.Refused, "state folder")
	}
	h.changed(h.install("var", "me", tree{"state": "dir 777", "tool": "file 755 x"}), "var/tool")
}

// deepTree has one file, whose path has exactly that many bytes.
func deepTree(length int) (tree, string) {
	wanted, path := tree{}, ""
	for length-len(path) > 101 {
		path += strings.Repeat("d", 99)
		wanted[path] = "dir 755"
		path += "/"
	}
	path += strings.Repeat("f", length-len(path))
	wanted[path] = "file 644 deep"
	return wanted, path
}

func TestPathsAtTheLimit(t *testing.T) {
	// The temporary name is longer than the one, and shorter than the other.
	for _, destination := range []string{"d", strings.Repeat("d", 200)} {
		h := newHost(t)
		longest := unix.PathMax - 1 - len(h.path(destination)+"/")

		tooDeep, _ := deepTree(longest + 1)
		_, err := h.in.Plan(h.Context(), h.request(destination, "me", tooDeep))
		h.fails(err, fault.Refused, "has 4096 bytes")
		h.holds(tree{})

		deep, path := deepTree(longest)
		h.install(destination, "me", deep)
		h.equal("the deepest file", "file 644 deep", h.tree()[filepath.Join(destination, path)])
		deep[path] = "file 644 newer"
		h.install(destination, "me", deep)
		h.install(destination, "me", tree{})
		h.holds(tree{destination: "dir 755"})
	}
}

func TestNamesThatAreTooLong(t *testing.T) {
	h, long := newHost(t), strings.Repeat("n", unix.NAME_MAX+1)
	for destination, wanted := range map[string]tree{
		long:        file("x"),
		long + "/x": file("x"),
		"new":       {long: "file 644 x"},
		"link":      {"l": "link " + strings.Repeat("a/", unix.PathMax/2)},
	} {
		_, err := h.in.Plan(h.Context(), h.request(destination, "me", wanted))
		h.fails(err, fault.Refused, "too long")
	}
	h.install("new", "me", tree{long[1:]: "file 644 x"})
}

// TestCrashWhileRemovingLowerDirectories refuses renames as overlayfs does.
func TestCrashWhileRemovingLowerDirectories(t *testing.T) {
	one := tree{"gone": "dir 750", "gone/a": "file 644 a", "gone/deep": "dir 700", "gone/deep/b": "file 644 b", "to-file": "dir 755"}
	two := tree{"to-file": "file 644 flat"}
	for step, done := 0, false; !done; step++ {
		h := newHost(t)
		h.install("app", "me", one)
		plan, renames, refused := h.plan(h.request("app", "me", two)), 0, 0
		h.in.store.Disk = disk.Writer{Workers: 1, Before: func(verb, path string) error {
			if renames > step {
				return errors.New("crashed")
			}
			if verb == "rename to" || verb == "remove" {
				renames++
			}
			for i, s := range plan.draft.steps {
				isAside := filepath.Dir(path) == filepath.Dir(s.Path) && strings.HasSuffix(path, fmt.Sprintf("-%d.old", i))
				if verb == "rename to" && isAside && s.Old.Is(Dir) {
					refused++
					return unix.EXDEV
				}
			}
			return nil
		}}
		var id string
		_, _ = plan.Apply(h.Context(), Hooks{Begin: func(begun string) error { id = begun; return nil }})
		h.restart()
		h.must(h.in.Settle(h.Context(), h.path("app")))
		if done = h.committed(id); done {
			h.equal("refused renames", 3, refused)
			h.equal("app", two, h.read(h.path("app")))
			h.rollback("app")
		}
		h.equal(fmt.Sprint("app after a crash at ", step), one, h.read(h.path("app")))
	}
}

func (h *host) installFrom(image, owner string, wanted tree) Outcome {
	h.Helper()
	request := h.request("bin", owner, wanted)
	for i := range request.Entries {
		request.Entries[i].Origin = &Origin{Image: image, Digest: "digest of " + image, Source: "/bin"}
	}
	return h.apply(h.plan(request))
}

func TestCleanFollowsAnOwnerWhoseNameHoldsTheVersion(t *testing.T) {
	for old, next := range map[string]string{
		"cni v1.2.0":          "cni v1.3.0-rc.1",
		"cni-1":               "cni-2",
		"cni_1_2":             "cni_1_10",
		"go1.22 binaries":     "go1.23.4 binaries",
		"app at 3f9c2ab":      "app at e01d77c",
		"example.com/cni:1.0": "example.com/cni:2.0",
	} {
		h := newHost(t)
		h.installFrom("host:5000/cni:1", old, tree{"same": "file 755 s", "tool": "file 755 1", "old": "dir 755", "old/x": "file 644 x"})
		outcome := h.installFrom("host:5000/cni:2@sha256:ab", next, tree{"same": "file 755 s", "tool": "file 755 2"})
		h.changed(outcome, "bin/old/x", "bin/tool")
		h.equal("warnings", []string(nil), outcome.Warnings)
		h.changed(h.installFrom("host:5000/cni:3", next, tree{"tool": "file 755 2"}), "bin/same")
	}
}

func TestCleanNamesWhatItLeavesToAPossiblePredecessor(t *testing.T) {
	for name, c := range map[string]struct {
		image, owner, tool string
		warns              bool
	}{
		"versions side by side":  {"cni:2", "cni 2.0", "1", true},
		"another repository":     {"fork:2", "cni 2.0", "2", true},
		"a name without version": {"cni:2", "cni stable", "2", true},
		"a neighbour":            {"calico:2", "calico 2.0", "1", false},
		"the same image":         {"cni:1", "more of cni", "1", false},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t)
			h.installFrom("cni:1", "cni 1.0", tree{"tool": "file 755 1", "old": "file 755 old"})
			wanted := tree{"tool": "file 755 " + c.tool}
			h.installFrom(c.image, c.owner, wanted)
			h.equal("the old file", "file 755 old", h.tree()["bin/old"])
			if c.warns {
				h.warned(h.installFrom(c.image, c.owner, wanted), `owner "cni 1.0": `+h.path("bin/old")+";")
				h.must(os.Remove(h.path("bin/old")))
			}
			h.equal("warnings", []string(nil), h.installFrom(c.image, c.owner, wanted).Warnings)
		})
	}
}

func TestASlashDoesNotReplaceALinkThatLeadsNowhere(t *testing.T) {
	h := newHost(t)
	h.put(tree{"tools": "link unmounted/tools"})
	request := h.request("tools", "me", tree{"tool": "file 755 x"})
	request.Destination += "/"
	_, err := h.in.Plan(h.Context(), request)
	h.fails(err, fault.Refused, "which does not exist")
}

func TestTheLinksOfAnotherSystemsRootAreKept(t *testing.T) {
	h := newHost(t)
	h.put(tree{"sysroot/usr/lib": "dir 755"})
	h.put(tree{"sysroot/lib": "link usr/lib"})
	_, err := h.in.Plan(h.Context(), h.request("sysroot", "me", tree{"lib": "dir 755", "lib/x": "file 644 x"}))
	h.fails(err, fault.Refused, "is a link to the directory "+h.path("sysroot/usr/lib"))
	h.fails(h.in.CheckDestination(h.path("sysroot/lib")), fault.Refused, "end the destination with a slash")
	h.must(h.in.CheckDestination(h.path("sysroot/lib") + "/"))
}

func TestARollbackKeepsALinkThatTookADirectorysPlace(t *testing.T) {
	h := newHost(t)
	h.install("app", "me", tree{"data": "dir 755", "data/seed": "file 644 1", "tool": "file 755 1"})
	h.install("app", "me", tree{"tool": "file 755 2"})
	h.put(tree{"volume": "dir 755", "app/data": "link ../volume"})
	h.cannotRollBack("", "app", fault.Conflict, "has become a link to a directory")
}
