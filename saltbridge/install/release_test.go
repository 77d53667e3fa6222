package install

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"saltbridge/saltbridge/install/fault"
	"saltbridge/saltbridge/install/history"
)

// fromImage gives a request's entries an origin, such as "app:2".
func fromImage(request Request, image string) Request {
	origin := &Origin{Image: image, Digest: "sha256:" + image, Source: "/" + filepath.Base(request.Destination)}
	for i := range request.Entries {
		request.Entries[i].Origin = origin
	}
	return request
}

// planPart plans one part of the release "app". It is a state's if there is a run.
func (h *host) planPart(run, destination, image string, wanted tree) *Plan {
	h.Helper()
	request, in := fromImage(h.request(destination, destination, wanted), image), h.in
	request.Release, request.RunID = "app", run
	if run != "" {
		in = h.in.For(Caller{Job: run + " " + destination, State: destination})
	}
	plan, err := in.Plan(h.Context(), request)
	h.must(err)
	return plan
}

func (h *host) part(run, destination, image string, wanted tree) Outcome {
	h.Helper()
	return h.apply(h.planPart(run, destination, image, wanted))
}

func (h *host) planReturn(to, run string) *Plan {
	h.Helper()
	way, err := h.in.PlanReturn(h.Context(), "app", to, run)
	h.must(err)
	return way.Plan
}

func (h *host) cannotReturn(to, run string, kind error, text string) {
	h.Helper()
	_, err := h.in.PlanReturn(h.Context(), "app", to, run)
	h.fails(err, kind, text)
}

func (h *host) history() *history.Release {
	release, err := h.in.Release("app")
	h.must(err)
	return release
}

func (h *host) versions() (versions []string) {
	for _, v := range h.history().Revisions {
		versions = append(versions, v.Version())
	}
	return versions
}

// Each word is a call PART=IMAGE=CONTENT, and a bar ends a revision, or a Salt run.
func TestWhichCallsMakeARevision(t *testing.T) {
	for name, c := range map[string]struct{ calls, app, conf string }{
		"one image":             {"app=i:1=1 conf=i:1=1 | app=i:2=2 conf=i:2=2 | app=i:2.1=2.1 conf=i:2.1=2", "2", "2"},
		"conf first":            {"conf=i:1=1 app=i:1=1 | conf=i:2=2 app=i:2=2 | conf=i:2.1=2 app=i:2.1=2.1", "2", "2"},
		"changing order":        {"app=i:1=1 conf=i:1=1 | conf=i:2=2 app=i:2=2 | app=i:3=3 conf=i:3=3", "2", "2"},
		"changing order by tag": {"app=a:1=1 conf=c:1=1 | conf=c:2=2 app=a:2=2", "1", "1"},
		"conf not called":       {"app=i:1=1 conf=i:1=1 | app=i:2=2 conf=i:2=2 | app=i:2.1=2.1", "2", "2"},
		"conf called later":     {"app=i:1=1 conf=i:1=1 | app=i:2=2 | conf=i:3=3 app=i:3=3", "2", "1"},
		"repeated calls":        {"app=a:1=1 conf=c:x=x | app=a:2=2 app=a:2=2 conf=c:y=y conf=c:y=y", "1", "x"},
		"only the last changes": {"app=a:1=1 conf=c:x=x | app=a:2=2 conf=c:x=x | app=a:2=2 conf=c:y=y", "2", "x"},
		"the first rests once":  {"conf=c:x=x app=a:1=1 | conf=c:x=x app=a:2=2 | conf=c:y=y app=a:3=3", "2", "x"},
		"a part is added":       {"app=i:1=1 | conf=i:2=2 app=i:2=2", "1", ""},
	} {
		for _, inRuns := range []bool{false, true} {
			t.Run(fmt.Sprint(name, inRuns), func(t *testing.T) {
				h := newHost(t)
				for i, revision := range strings.Split(c.calls, "|") {
					for _, call := range strings.Fields(revision) {
						words, run := strings.Split(call, "="), ""
						if inRuns {
							run = fmt.Sprint("run ", i)
						}
						h.part(run, words[0], words[1], file(words[2]))
					}
				}
				h.equal("revisions", strings.Count(c.calls, "|")+1, len(h.versions()))
				h.apply(h.planReturn("", ""))
				want := tree{"app": "file 755 " + c.app, "conf": "file 755 " + c.conf}
				maps.DeleteFunc(want, func(_, description string) bool { return description == "file 755 " })
				h.holds(want)
				h.cannotReturn("", "", fault.NoChange, "already rolled back")
			})
		}
	}
}

func TestALaterRunCompletesTheRevisionOfOneThatDied(t *testing.T) {
	h := newHost(t)
	h.part("first", "app", "a:1", file("1"))
	h.part("first", "conf", "c:x", file("x"))
	h.part("died", "app", "a:2", file("2"))
	h.part("next", "app", "a:2", file("2"))
	h.cannotReturn("", "next", fault.OtherRun, "")
	h.must(h.in.For(Caller{State: "app", Unreported: []string{"died app"}}).HandOver(h.Context(), h.path("app"), "next"))
	h.planReturn("", "next")
	h.part("next", "conf", "c:y", file("y"))
	h.equal("states", []string{"app", "conf"}, h.apply(h.planReturn("", "next")).States)
	h.holds(tree{"app": "file 755 1", "conf": "file 755 x"})
}

func TestARunTakesAFirstInstallBackButACallDoesNot(t *testing.T) {
	h := newHost(t)
	h.part("run", "opt/app", "i:1", versionOne)
	h.cannotReturn("", "", fault.NoChange, "use uninstall")
	h.apply(h.planReturn("", "run"))
	h.holds(tree{})
	h.cannotReturn("", "", fault.NoRelease, "")
}

func TestRevisionsAreBoundedAndBadOnesGoFirst(t *testing.T) {
	h := newHost(t)
	for i := range 8 {
		h.part("", "app", fmt.Sprint("i:", i), file(fmt.Sprint(i)))
	}
	h.equal("versions", strings.Fields("2 3 4 5 6 7"), h.versions())
	for range 8 {
		h.part("", "app", "i:bad", file("bad"))
		h.apply(h.planReturn("", ""))
	}
	h.equal("versions", strings.Fields("3 4 5 6 7 bad"), h.versions())
	h.equal("a record, and a list and a copy for each", 13, len(h.read(h.history().Dir)))
	h.cannotReturn("2", "", fault.NoRevision, "r4 (3)")
	for _, name := range []string{"3", "r5", "i:5", "sha256:i:6"} {
		h.apply(h.planReturn(name, ""))
	}
	h.holds(tree{"app": "file 755 6"})
}

func TestARevisionComesBackAsItWasInstalled(t *testing.T) {
	h := newHost(t)
	h.part("", "app", "i:1", tree{"edited": "file 644 1", "removed": "file 644 1"})
	h.put(tree{"app/edited": "file 644 by hand"})
	h.must(os.Remove(h.path("app/removed")))
	h.part("", "app", "i:2", tree{"edited": "file 644 2", "removed": "file 644 2"})
	h.apply(h.planReturn("", ""))
	h.holds(tree{"app": "dir 755", "app/edited": "file 644 1", "app/removed": "file 644 1"})

	h.must(os.Truncate(filepath.Join(h.history().Dir, entryOf("", "file 644 2").SHA256), 0))
	h.cannotReturn("2", "", fault.Corrupt, "missing or damaged")
}

func TestInstalledFilesJoinARelease(t *testing.T) {
	for _, confChanges := range []bool{false, true} {
		h := newHost(t)
		h.apply(h.plan(fromImage(h.request("app", "app", tree{"a": "file 644 1", "old": "file 644 1"}), "i:1")))
		h.apply(h.plan(fromImage(h.request("conf", "conf", file("1")), "i:1")))
		before := h.tree()
		if confChanges {
			h.part("", "conf", "i:2", file("2"))
		} else {
			h.part("", "conf", "i:1", file("1"))
		}
		h.part("", "app", "i:2", tree{"a": "file 644 2", "new": "file 644 2"})
		h.equal("revisions", 2, len(h.versions()))
		h.apply(h.planReturn("1", ""))
		h.holds(before)
	}
}

func TestAReleaseFollowsCallsThatDoNotNameIt(t *testing.T) {
	h := newHost(t)
	for _, version := range []string{"1", "2"} {
		h.part(version, "app", "i:"+version, file(version))
		h.part(version, "conf", "i:"+version, file(version))
	}
	h.rollback("app")
	h.equal("after one path", "1, 2", h.history().Current().Version())
	h.rollback("conf")
	h.equal("after both", "r1", h.history().Current().ID())
	h.apply(h.plan(fromImage(h.request("app", "app", file("3")), "i:3")))
	h.equal("after an install", "1, 3", h.history().Current().Version())

	moved := fromImage(h.request("conf", "conf", file("1")), "i:1")
	moved.Release = "other"
	h.warned(h.apply(h.plan(moved)), "has moved")
	h.uninstall(Removal{Release: "app"})
	h.holds(tree{"conf": "file 755 1"})
}

func TestAReleaseDoesNotGoBackOverAnothersInstall(t *testing.T) {
	h := newHost(t)
	h.part("", "app", "i:1", file("1"))
	h.part("", "app", "i:2", file("2"))
	h.install("app", "other", file("theirs"))
	h.cannotReturn("", "", fault.Conflict, `installed by "other"`)
}

func TestADamagedReleaseIsNamedAndBlocksNoInstall(t *testing.T) {
	h := newHost(t)
	h.part("", "app", "i:1", file("1"))
	h.part("", "app", "i:2", file("2"))
	h.must(os.Truncate(filepath.Join(h.history().Dir, h.history().Current().List), 9))
	h.cannotReturn("", "", fault.Corrupt, "missing or damaged")
	h.warned(h.part("", "app", "i:2", file("2")), "to mend it")
	h.planReturn("1", "")
	h.must(os.Truncate(filepath.Join(h.history().Dir, history.RecordFile), 9))
	h.cannotReturn("", "", fault.Corrupt, "record is lost")
	h.warned(h.part("", "app", "i:3", file("3")), "are lost")
	h.equal("versions", []string{"2", "3"}, h.versions())
}

// TestRandomReleases compares a release's history with a model that is a tree for each revision.
func TestRandomReleases(t *testing.T) {
	for seed := range uint64(10) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			random, h := rand.New(rand.NewPCG(seed, 1)), newHost(t)
			trees, wanted := map[string]tree{}, map[string]map[string]tree{}
			for i := range 10 {
				kept, image := h.history().Revisions, fmt.Sprint("i:", i)
				if len(kept) > 0 && random.IntN(3) == 0 {
					target, before := kept[random.IntN(len(kept))], h.tree()
					image = "i:" + target.Version()
					h.checkReported(h.apply(h.planReturn(target.ID(), "")), before, trees[image])
					h.holds(trees[image])
					for destination, files := range wanted[image] {
						h.changed(h.part("", destination, image, files))
						h.equal("the revision", target.Number, h.history().CurrentNumber)
					}
					continue
				}
				wanted[image] = map[string]tree{}
				for _, destination := range []string{"opt/app/bin", "etc/app"} {
					wanted[image][destination] = randomTree(random, tree{"always": "file 644 x"}, ".", 1)
					h.part("", destination, image, wanted[image][destination])
				}
				trees[image] = h.tree()
			}
			h.uninstall(Removal{Release: "app"})
			h.holds(tree{})
		})
	}
}

func twoRevisions(h *host) {
	h.put(tree{"conf": "file 644 original"})
	h.part("", "opt/app", "i:1", tree{"tool": "file 4755 1", "old": "link tool"})
	h.part("", "conf", "i:1", file("1"))
	h.part("", "opt/app", "i:2", tree{"tool": "file 755 2", "new": "file 644 2"})
	h.part("", "conf", "i:2", file("2"))
}

// TestFaultsInAReleasesChanges wants the files and the history to change together, or not at all.
func TestFaultsInAReleasesChanges(t *testing.T) {
	uninstalled := func(h *host) { twoRevisions(h); h.uninstall(Removal{Release: "app"}) }
	planPrevious := func(h *host) *Plan { return h.planReturn("", "") }
	for _, s := range []scenario{
		{"install", twoRevisions, func(h *host) *Plan { return h.planPart("", "conf", "i:3", file("3")) }},
		{"rollback", twoRevisions, planPrevious},
		{"uninstall", twoRevisions, func(h *host) *Plan { return h.planUninstall(Removal{Release: "app"}) }},
		{"rollback of an uninstall", uninstalled, planPrevious},
	} {
		h := newHost(t)
		s.setUp(h)
		before, from := h.tree(), h.history().Current().ID()
		var verbs []string
		_, err := h.applyWith(s.plan(h), func(_ int, verb string) error { verbs = append(verbs, verb); return nil })
		h.must(err)
		after, to := h.tree(), h.history().Current().ID()
		for step, verb := range verbs {
			faults := map[string]injector{}
			if !slices.Contains([]string{"sync", "set the owner of", "set the mode of"}, verb) {
				faults["crash"] = crashAt(step)
			}
			if verb == "create" {
				faults["full disk"] = fullFrom(step)
			}
			for kind, inject := range faults {
				t.Run(fmt.Sprint(s.name, kind, step, verb), func(t *testing.T) {
					t.Parallel()
					h := newHost(t)
					s.setUp(h)
					id, _ := h.applyWith(s.plan(h), inject)
					h.must(h.in.Settle(h.Context(), "/"))
					h.checkRecovered(id, before, after)
					if !h.committed(id) {
						h.equal("the revision", from, h.history().Current().ID())
						h.apply(s.plan(h))
						h.holds(after)
					}
					h.equal("the revision", to, h.history().Current().ID())
					h.apply(h.planReturn("2", ""))
					h.uninstall(Removal{Release: "app"})
					h.holds(tree{"conf": "file 644 original"})
				})
			}
		}
	}
}
