package job

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"saltbridge/saltbridge/op"
)

// withAction adds the function "print", whose changes are what makeChanges returns.
func withAction(makeChanges func(*workArgs) map[string]any) func(*Options) {
	return func(o *Options) {
		o.Catalogue.Add(op.Declare(op.Spec[workArgs]{
			Info: op.Info{Function: "print", Kind: op.Action, Redelivers: true, Help: "Print.", Timeout: patience},
			Plan: func(_ context.Context, _ *op.Call, args *workArgs) (*op.Plan, error) {
				return &op.Plan{Apply: func(context.Context) (op.Result, error) {
					return op.Result{Changes: makeChanges(args)}, nil
				}}, nil
			},
		}))
	}
}

func withHistory(n int) func(*Options) { return func(o *Options) { o.History = n } }

func printing(args *workArgs) map[string]any {
	return map[string]any{"ran": "image", "stdout": "output of " + args.Name}
}

func heapInUse() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestLargeResultsDoNotStayInMemory(t *testing.T) {
	const size, calls = 256 << 10, 20
	w := newWorld(t)
	p := w.start(withAction(func(*workArgs) map[string]any { return map[string]any{"stdout": strings.Repeat("x", size)} }))
	w.values["lost"] = strings.Repeat("y", size)
	p.do(call("lost", "set", "lost", "1"))
	// This spares each call the wait for an acknowledgement that never comes.
	stopExpecting := func(id string) { p.deliveries.arrived(p.deliveries.find(id).key, "lost") }
	stopExpecting("lost")
	for name, once := range map[string]func(id string){
		"acknowledged":       func(id string) { p.do(call(id, "print", id, "")); p.ack(id) },
		"never acknowledged": func(id string) { p.do(call(id, "print", id, "")) },
		"waited for":         func(id string) { p.ask("wait", p.begin(call(id, "print", id, ""))) },
		"reported again":     func(id string) { p.do(call(id, "set", "lost", "1")); stopExpecting(id) },
	} {
		before := heapInUse()
		for range calls {
			once(NewID())
		}
		if grown := heapInUse() - before; grown > calls*size/2 {
			t.Errorf("%s: the heap grew by %d bytes", name, grown)
		}
	}
}

func TestOutputLeavesWithTheHistory(t *testing.T) {
	for state, entries := range map[string]int{"": 2, "a state": 20} {
		w := newWorld(t)
		p := w.start(withAction(printing), withHistory(2))
		for i := range 20 {
			p.begin(fromState(state, call(NewID(), "print", fmt.Sprint(i), "")))
		}
		p.Stop(patience, op.ErrShutdown)
		expect(t, "outputs, in two records and two entries", strings.Count(fmt.Sprint(w.files()), "output of"), 4)
		expect(t, "entries", len(p.store.ids(unreportedDir)), entries)
	}
}

func TestOutputThatOutlivedItsJobGoesAtTheStart(t *testing.T) {
	p := newWorld(t).start()
	path := p.store.path(unreportedDir, "key")
	overwrite(t, path, `{"format":1,"job":"gone","changes":{"ran":"image","stdout":"old"}}`)
	p.Recover()
	text, _ := os.ReadFile(path)
	expect(t, "the entry", string(text), `{"format":1,"job":"gone","changes":{"ran":"image"}}`)
}

func overwrite(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

// damages are what a record may be left as.
var damages = []string{"", `{"format":1,"jo`, "{}"}

func TestADamagedUnreportedChangeHealsFromTheHistory(t *testing.T) {
	for _, damage := range damages {
		w := newWorld(t)
		w.start().do(call("lost", "set", "a", "1"))
		p := w.start()
		overwrite(t, p.store.path(unreportedDir, p.store.ids(unreportedDir)[0]), damage)
		outcome := p.do(call("next", "set", "a", "1"))
		expect(t, "the changes", outcome.Changes, Values{"a": change("", "1")})
		expect(t, "the warnings", outcome.Warnings, nil)
		p.ack("next")
		expect(t, "entries", p.store.ids(unreportedDir), nil)
	}
}

func TestALostUnreportedChangeIsNamedOnce(t *testing.T) {
	w := newWorld(t)
	w.start().do(call("lost", "set", "a", "1"))
	p := w.start()
	path := p.store.path(unreportedDir, p.store.ids(unreportedDir)[0])
	overwrite(t, path, "")
	overwrite(t, p.store.path(finishedDir, "lost"), "")
	for i, want := range []bool{true, true, false} {
		again := call(NewID(), "set", "a", "1")
		again.Test = i == 0
		expect(t, fmt.Sprint("call ", i, " names the file"), strings.Contains(fmt.Sprint(p.do(again).Warnings), path), want)
	}
}

func TestADamagedJobRecordIsClosedAndNamed(t *testing.T) {
	for _, damage := range damages {
		w := newWorld(t)
		submission := call("one", "run", "a", "slow")
		crashDuring(w, submission)
		p := w.start()
		overwrite(t, p.store.path(openDir, "one"), damage)
		p.Recover()
		w.start().Recover()
		expect(t, "open records", p.store.ids(openDir), nil)
		expect(t, "lines in the log", strings.Count(w.log.String(), "is damaged"), 1)
		outcome := p.do(submission)
		expect(t, "sent again", outcome.Code, op.Corrupt)
		expect(t, "it names the file", strings.Contains(outcome.Comment, p.store.path(finishedDir, "one")), true)
		expect(t, "runs", w.applied.Load(), 1)
	}
}

func TestADamagedRecordOfBegunChangesIsNamedOnce(t *testing.T) {
	w := newWorld(t)
	p := w.start()
	path := p.store.path(begunDir, (&record{Function: "mark", Name: "a"}).reportKey())
	overwrite(t, path, `{"form`)
	for _, want := range []bool{true, false} {
		expect(t, "it names the file", strings.Contains(fmt.Sprint(p.do(call(NewID(), "mark", "a", "1")).Warnings), path), want)
	}
}

func TestChangesAreHandedToTheRunThatIsToldOfThem(t *testing.T) {
	w := newWorld(t)
	var handed []string
	do := func(id, value string, test bool) {
		submission := fromState("s", call(id, "set", "a", value))
		submission.RunID, submission.Test = "run of "+id, test
		w.start(func(o *Options) {
			o.HandOver = func(_ context.Context, call *op.Call, name string) error {
				handed = append(handed, fmt.Sprint(name, " ", call.Unreported, " to ", call.RunID))
				return nil
			}
		}).do(submission)
	}
	do("one", "1", false)
	do("dry", "1", true)
	do("two", "2", false)
	do("three", "2", false)
	w.apply = func(context.Context, *op.Call, *workArgs) error { return os.ErrInvalid }
	do("failed", "3", false)
	expect(t, "handed over", handed, []string{"a [one] to run of two", "a [one two] to run of three"})
}

func TestARunThatJoinsAJobIsHandedItsChanges(t *testing.T) {
	var handed string
	p := newWorld(t).start(withAction(printing), func(o *Options) {
		o.HandOver = func(_ context.Context, call *op.Call, _ string) error {
			handed += fmt.Sprint(call.Unreported, " to ", call.RunID)
			return nil
		}
	})
	for _, run := range []string{"first", "first", "second"} {
		submission := fromState("s", call("one", "print", "a", ""))
		submission.RunID = run
		p.do(submission)
	}
	expect(t, "handed over", handed, "[one] to second")
}

func TestRecoveryThatMustWaitOutlastsTheDeadline(t *testing.T) {
	w := newWorld(t)
	submission := call("one", "set", "a", "slow")
	crashDuring(w, submission)
	var ready atomic.Bool
	w.recovered = func(context.Context, op.Facts) (op.Result, error) {
		if !ready.Load() {
			return op.Result{}, fmt.Errorf("%w: no disk", op.ErrNotYet)
		}
		return op.Result{Comment: "settled"}, nil
	}
	p := w.start()
	job, _ := p.lookup("one")
	if err := p.save(job, func(r *record) { r.Deadline = time.Now() }); err != nil {
		t.Fatal(err)
	}
	own := p.do(submission)
	expect(t, "its own caller", own.Comment, "timed out, and the job stays open: the job cannot be settled yet: no disk")
	next := p.begin(call("two", "set", "a", "2"))
	p.awaitProgress(next, "waiting for the interrupted one to be settled: the job cannot be settled yet: no disk")
	ready.Store(true)
	expect(t, "the job", p.ask("wait", "one").Comment, "settled")
	expect(t, "the next", p.ask("wait", next).Result, new(true))
}
