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

	"golang.org/x/sys/unix"
)

// randomTree draws from few names, so that successive trees collide in every way.
func randomTree(random *rand.Rand, into tree, dir string, depth int) tree {
	for _, name := range []string{"a", "b", "c"} {
		path := filepath.Join(dir, name)
		switch kind := random.IntN(6); {
		case kind < 2:
			into[path] = fmt.Sprintf("file %s v%d", []string{"644", "755", "4755"}[random.IntN(3)], random.IntN(2))
		case kind == 2:
			into[path] = "link " + []string{"a", "b"}[random.IntN(2)]
		case kind < 5 && depth > 0:
			into[path] = "dir " + []string{"755", "700"}[random.IntN(2)]
			randomTree(random, into, path, depth-1)
		}
	}
	return into
}

// checkReported wants each change to be real, and each difference to be
// reported, or implied by a change below it.
func (h *host) checkReported(outcome Outcome, before, after tree) {
	h.Helper()
	reported := map[string]bool{}
	for _, change := range outcome.Changes {
		name := strings.TrimPrefix(change.Path, h.root+"/")
		if before[name] == after[name] || (change.Old == nil) != (before[name] == "") || (change.New == nil) != (after[name] == "") {
			h.Fatalf("%s went from %q to %q, but %+v was reported", name, before[name], after[name], change)
		}
		for ; name != "."; name = filepath.Dir(name) {
			reported[name] = true
		}
	}
	for _, name := range slices.Concat(slices.Collect(maps.Keys(before)), slices.Collect(maps.Keys(after))) {
		if before[name] != after[name] && !reported[name] {
			h.Fatalf("%s went from %q to %q unreported", name, before[name], after[name])
		}
	}
}

// TestRandomHistories compares installs, crashes, drift and rollbacks with a
// model that is just two trees.
func TestRandomHistories(t *testing.T) {
	for seed := range uint64(40) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			random, h := rand.New(rand.NewPCG(seed, 0)), newHost(t)
			h.put(tree{"bin": "dir 755", "bin/foreign": "file 644 foreign"})
			h.install("bin/theirs", "other", file("theirs"))
			bystanders := h.tree()
			var undone tree
			for range 15 {
				before := h.tree()
				if undone != nil && random.IntN(3) == 0 {
					h.checkReported(h.rollback("bin"), before, undone)
					h.holds(undone)
					_, err := h.in.PlanRollback(h.Context(), h.path("bin"), "")
					h.fails(err, fault.NoChange, "")
					undone = nil
					continue
				}
				released := before
				if strings.HasPrefix(before["bin/a"], "file") && random.IntN(2) == 0 {
					h.must(os.Chmod(h.path("bin/a"), 0o600))
					before = h.tree()
				}
				wanted, after := randomTree(random, tree{}, ".", 2), maps.Clone(bystanders)
				for name, description := range wanted {
					after["bin/"+name] = description
				}
				plan := h.plan(h.request("bin", "me", wanted))
				h.checkReported(plan.Outcome, before, after)
				id, _ := h.applyWith(plan, crashAt(random.IntN(300)))
				h.must(h.in.Settle(h.Context(), h.path("bin")))
				if !h.committed(id) {
					h.holds(before)
					if !maps.Equal(before, released) {
						h.must(unix.Chmod(h.path("bin/a"), entryOf("", released["bin/a"]).Mode))
					}
					continue
				}
				h.holds(after)
				if !maps.Equal(released, after) {
					undone = released
				}
			}
		})
	}
}
