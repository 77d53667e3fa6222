package install

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/fault"
	"saltbridge/saltbridge/install/journal"

	"golang.org/x/sys/unix"
)

// Between them, these two versions need every kind of step.
var (
	versionOne = tree{
		"same": "file 755 same", "tool": "file 4755 one", "alias": "link tool", "chmod": "file 600 x",
		"gone": "dir 755", "gone/deep": "dir 750", "gone/deep/file": "file 644 gone",
		"to-file": "dir 755", "to-file/inner": "file 644 inner", "to-dir": "file 644 flat", "adjusted": "dir 700",
	}
	versionTwo = tree{
		"same": "file 755 same", "tool": "file 755 two", "alias": "link same", "chmod": "file 644 x",
		"new": "dir 755", "new/deep": "dir 750", "new/deep/file": "file 644 new", "new/link": "link ../tool",
		"to-file": "file 644 flat", "to-dir": "dir 755", "to-dir/inner": "file 644 inner", "adjusted": "dir 755",
	}
)

const destination = "opt/cni/bin"

type scenario struct {
	name  string
	setUp func(*host)
	plan  func(*host) *Plan
}

func planOf(wanted tree) func(*host) *Plan {
	return func(h *host) *Plan { return h.plan(h.request(destination, "me", wanted)) }
}

func installAll(versions ...tree) func(*host) {
	return func(h *host) {
		for _, version := range versions {
			h.install(destination, "me", version)
		}
	}
}

func planBack(h *host) *Plan { return h.planRollback(destination) }

func twoRuns(h *host) {
	for _, run := range []string{"first", "second"} {
		h.inRun(run, "a", destination, tree{"a": "file 644 " + run})
		h.inRun(run, "b", destination+"/b", file(run))
	}
}

var scenarios = []scenario{
	{"first install", installAll(), planOf(versionOne)},
	{"upgrade", installAll(versionOne), planOf(versionTwo)},
	{"one file", installAll(tree{".": "file 755 one"}), planOf(tree{".": "file 755 two"})},
	{"rollback of an upgrade", installAll(versionOne, versionTwo), planBack},
	{"rollback of a first install", installAll(versionOne), planBack},
	{"rollback of two states", twoRuns, planBack},
}

// injector decides the fate of the nth change to the filesystem, from zero.
type injector func(n int, verb string) error

// applyWith runs one step at a time, so that the count is the same in each run.
func (h *host) applyWith(plan *Plan, fail injector) (id string, err error) {
	steps := 0
	var turn sync.Mutex // the sync of many files runs beside other steps
	h.in.store.Disk = disk.Writer{Workers: 1, Before: func(verb, _ string) error {
		turn.Lock()
		defer turn.Unlock()
		steps++
		return fail(steps-1, verb)
	}}
	_, err = plan.Apply(h.Context(), Hooks{Begin: func(begun string) error { id = begun; return nil }})
	h.restart()
	return id, err
}

// crashAt lets nothing reach the disk from a step on, as after kill -9.
func crashAt(step int) injector {
	return func(n int, _ string) error {
		if n >= step {
			return errors.New("crashed")
		}
		return nil
	}
}

func needsSpace(verb string) bool {
	return slices.Contains([]string{"create", "write", "make", "make the link", "link"}, verb)
}

func fullFrom(step int) injector {
	return func(n int, verb string) error {
		if n >= step && needsSpace(verb) {
			return unix.ENOSPC
		}
		return nil
	}
}

func fullOnlyAt(step int) injector {
	return func(n int, _ string) error {
		if n == step {
			return unix.ENOSPC
		}
		return nil
	}
}

// sweepFaults fails each step in turn, but for those that would only repeat the
// next one's case. check gets a host that has yet to recover.
func sweepFaults(t *testing.T, faultAt func(int) injector, differs func(verb string) bool, check func(h *host, id string, err error, before, after tree)) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			h := newHost(t)
			s.setUp(h)
			before := h.tree()
			var verbs []string
			_, err := h.applyWith(s.plan(h), func(_ int, verb string) error { verbs = append(verbs, verb); return nil })
			h.must(err)
			after, firstRename := h.tree(), slices.Index(verbs, "rename to")
			for step, verb := range verbs {
				if !differs(verb) {
					continue
				}
				t.Run(fmt.Sprint(step, verb), func(t *testing.T) {
					t.Parallel()
					h := newHost(t)
					s.setUp(h)
					id, err := h.applyWith(s.plan(h), faultAt(step))
					check(h, id, err, before, after)
					h.checkRecovered(id, before, after)
					// Until then there were only temporaries, which are gone.
					if step >= firstRename {
						h.checkWayOn(s, id, before, after)
					}
				})
			}
		})
	}
}

// checkRecovered wants all or nothing, and the truth about which.
func (h *host) checkRecovered(id string, before, after tree) {
	h.must(h.in.Settle(h.Context(), h.path(destination)))
	pending, err := disk.List(h.stored(pendingDir))
	h.must(err)
	h.equal("pending transactions", 0, len(pending))
	h.checkKeptCopiesAreHarmless()
	if h.committed(id) {
		h.holds(after)
	} else {
		h.holds(before)
	}
}

// checkWayOn wants records with which the change can be made, and taken back.
func (h *host) checkWayOn(s scenario, id string, before, after tree) {
	if !h.committed(id) {
		h.apply(s.plan(h))
		h.holds(after)
	}
	if strings.HasPrefix(s.name, "rollback") {
		_, err := h.in.PlanRollback(h.Context(), h.path(destination), "")
		h.fails(err, fault.NoChange, "")
		return
	}
	if again := s.plan(h); again.Pending() {
		h.Fatalf("the receipts lag behind: %+v", again.Outcome)
	}
	h.rollback(destination)
	h.holds(before)
}

func (h *host) committed(id string) bool {
	committed, err := h.in.Committed(id)
	h.must(err)
	return id != "" && committed
}

func (h *host) checkKeptCopiesAreHarmless() {
	if stat, _ := disk.Lstat(h.state); stat == nil {
		return
	}
	for name, description := range h.read(h.state) {
		if strings.HasPrefix(description, "file 4755") {
			h.Fatalf("%s is still setuid", name)
		}
	}
}

func TestCrashAtEachStep(t *testing.T) {
	// A kill just before a sync leaves what a kill just after it does.
	notSync := func(verb string) bool { return verb != "sync" }
	sweepFaults(t, crashAt, notSync, func(h *host, id string, err error, before, after tree) {
		if err == nil && !h.committed(id) {
			h.Fatal("success without a commit")
		}
		// Even before recovery, a reader sees each file whole, and a replaced one always.
		now := h.tree()
		for name, description := range now {
			if !strings.Contains(name, journal.TemporaryPrefix) && description != before[name] && description != after[name] {
				h.Fatalf("%s is %q", name, description)
			}
		}
		for name := range before {
			if strings.HasPrefix(before[name], "file") && strings.HasPrefix(after[name], "file") && now[name] == "" {
				h.Fatalf("%s is missing", name)
			}
		}
	})
}

func TestCrashAtEachStepOfRecovery(t *testing.T) {
	// Only these give recovery another kind of work.
	renamesOrCreates := func(verb string) bool { return verb == "rename to" || verb == "create" }
	sweepFaults(t, crashAt, renamesOrCreates, func(h *host, id string, _ error, _, _ tree) {
		committed := h.committed(id)
		for budget, crashed := 0, true; crashed; budget++ {
			n := 0
			crashed = false
			h.in.store.Disk = disk.Writer{Workers: 1, Before: func(verb, _ string) error {
				n++
				err := crashAt(budget)(n-1, verb)
				crashed = err != nil
				return err
			}}
			_ = h.in.Settle(h.Context(), h.path(destination))
		}
		h.restart()
		h.equal("the verdict after recovery", committed, h.committed(id))
	})
}

func TestFullDiskAtEachStep(t *testing.T) {
	check := func(h *host, id string, err error, before, _ tree) {
		h.equal("committed", err == nil, h.committed(id))
		if err != nil {
			h.fails(err, unix.ENOSPC, "no space left")
			h.holds(before)
		}
	}
	t.Run("from then on", func(t *testing.T) { sweepFaults(t, fullFrom, needsSpace, check) })
	t.Run("once", func(t *testing.T) { sweepFaults(t, fullOnlyAt, func(string) bool { return true }, check) })
}

// record applies a plan, and returns its steps as "verb path".
func (h *host) record(plan *Plan) []string {
	var steps []string
	var short *strings.Replacer
	var turn sync.Mutex
	h.in.store.Disk = disk.Writer{Workers: 1, Before: func(verb, path string) error {
		turn.Lock()
		defer turn.Unlock()
		if short != nil {
			steps = append(steps, verb+" "+short.Replace(path))
		}
		return nil
	}}
	_, err := plan.Apply(h.Context(), Hooks{Begin: func(id string) error {
		kept := h.stored(keptDir, key(h.path("bin/tool"))+"-"+plan.intent.Undoes)
		short = strings.NewReplacer(kept, "KEPT", h.stored(pendingDir, id), "TX", journal.TemporaryPrefix+id, "tmp", id, "ID", h.root, "", h.state, "STATE",
			key(h.path("bin")), "bin")
		return nil
	}})
	h.must(err)
	h.restart()
	return steps
}

func (h *host) inOrder(steps []string, want ...string) {
	h.Helper()
	rest := steps
	for _, step := range want {
		i := slices.Index(rest, step)
		if i < 0 {
			h.Fatalf("%q is missing or too early in:\n%s", step, strings.Join(steps, "\n"))
		}
		rest = rest[i+1:]
	}
}

func TestOrderOfSyncs(t *testing.T) {
	h := newHost(t)
	h.install("bin/tool", "me", tree{".": "file 755 one"})
	upgrade := h.record(h.plan(h.request("bin/tool", "me", tree{".": "file 755 two"})))
	back := h.record(h.planRollback("bin/tool"))

	h.inOrder(upgrade, "sync STATE/pending", "create /bin/tmp-0", "write /bin/tmp-0", "set the owner of /bin/tmp-0")
	h.inOrder(upgrade, "link TX/0", "sync TX/0", "sync TX", "rename to /bin/tool")
	h.inOrder(back, "sync STATE/pending", "link /bin/tmp-0", "set the owner of /bin/tmp-0")
	h.inOrder(back, "sync STATE/committed", "remove KEPT/0", "link KEPT/undone-ID", "sync KEPT", "remove TX/intent")
	for _, steps := range [][]string{upgrade, back} {
		h.inOrder(steps,
			"write TX/intent", "sync TX/intent", "sync TX", "sync STATE/pending",
			"set the owner of /bin/tmp-0", "set the mode of /bin/tmp-0", "sync /bin/tmp-0",
			"link /bin/tmp-0.old", "write TX/journal.new", "sync TX/journal.new", "sync /bin", "rename to TX/journal", "sync TX",
			"rename to /bin/tool", "sync /bin",
			"write TX/ledger-bin", "sync TX/ledger-bin", "sync TX",
			"create STATE/committed/ID", "sync STATE/committed",
			"rename to STATE/receipts/bin", "sync STATE/receipts", "remove /bin/tmp-0.old", "sync /bin")
	}
}

func TestNewTreeIsSyncedWholeBeforeItsRename(t *testing.T) {
	h := newHost(t)
	steps := h.record(h.plan(h.request("opt/bin", "me", versionOne)))
	h.inOrder(steps, "rename to /opt", "sync ", "create STATE/committed/ID")
	for name := range maps.Keys(h.tree()) {
		staged := "/tmp-0" + strings.TrimPrefix(name, "opt")
		if name == "opt/bin/alias" {
			h.inOrder(steps, "make the link "+staged, "sync "+filepath.Dir(staged), "rename to /opt")
		} else {
			h.inOrder(steps, "set the mode of "+staged, "sync "+staged, "rename to /opt")
		}
	}
}

func TestAdoptedFileIsSyncedBeforeItsReceipt(t *testing.T) {
	h := newHost(t)
	h.put(tree{"bin": "dir 755", "bin/tool": "file 755 x"})
	h.inOrder(h.record(h.plan(h.request("bin/tool", "me", file("x")))), "sync /bin", "sync /bin/tool", "create STATE/committed/ID")
}

func TestRecoveryKeepsWhatOthersWroteAfterTheCrash(t *testing.T) {
	h := newHost(t)
	crashed := false
	h.in.store.Disk.Before = func(_, path string) error {
		if crashed = crashed || strings.Contains(path, ledgerPrefix); crashed {
			return errors.New("crashed")
		}
		return nil
	}
	h.in.store.Disk.Workers = 1
	_, err := h.plan(h.request("bin", "me", tree{"a": "file 755 a", "b": "file 755 b"})).Apply(h.Context(), Hooks{})
	if err == nil {
		t.Fatal("no crash")
	}
	h.restart()
	h.put(tree{"bin/theirs": "file 644 theirs", "bin/b": "file 755 edited"})
	h.must(h.in.Settle(h.Context(), h.path("bin")))
	h.holds(tree{"bin": "dir 755", "bin/theirs": "file 644 theirs", "bin/b": "file 755 edited"})
}

func TestManyFilesAreSyncedBeforeTheirRenameOrNotInstalled(t *testing.T) {
	wanted := tree{}
	for i := range 1000 {
		wanted[fmt.Sprint(i)] = "file 644 x"
	}
	h := newHost(t)
	_, err := h.applyWith(h.plan(h.request("bin", "me", wanted)), func(_ int, verb string) error {
		if verb == "sync all of" {
			return unix.EIO
		}
		return nil
	})
	if err == nil {
		t.Skip("this host has too much unwritten data, or too old a kernel, for one sync of all")
	}
	h.fails(err, unix.EIO, "cannot sync all of")
	h.holds(tree{})

	steps := h.record(h.plan(h.request("bin", "me", wanted)))
	synced := "sync all of "
	if !slices.Contains(steps, synced) {
		synced = "sync /tmp-0"
	}
	h.inOrder(steps, "set the mode of /tmp-0/999", "set the mode of /tmp-0", synced, "rename to /bin")
}
