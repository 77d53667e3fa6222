package job

import (
	"context"
	"errors"
	"testing"

	"saltbridge/saltbridge/op"
)

// dieAfterActing leaves a job that set its value, and died before it could say so.
func dieAfterActing(w *world, submission Submission) {
	crashDuring(w, submission)
	w.values["a"] = "slow"
}

func TestAChangeMadeJustBeforeACrashIsStillReported(t *testing.T) {
	made := Values{"a": change("", "slow")}
	for _, id := range []string{"dead", "another id"} {
		w := newWorld(t)
		dieAfterActing(w, call("dead", "mark", "a", "slow"))
		p := w.start()
		p.Recover()
		expect(t, "the dead job's own changes", p.ask("wait", "dead").Changes, Values{})

		dry := call("dry", "mark", "a", "slow")
		dry.Test = true
		predicted := p.do(dry)
		expect(t, "a dry run's result", predicted.Result, nil)
		expect(t, "a dry run's changes", predicted.Changes, made)
		expect(t, "the repeat", p.do(call(id, "mark", "a", "slow")).Changes, made)
		expect(t, "runs", w.applied.Load(), 1)
		expect(t, "afterwards", p.do(call("last", "mark", "a", "slow")).Changes, Values{})
	}
}

func TestAnotherRequestDoesNotInheritWhatMayNeverHaveHappened(t *testing.T) {
	w := newWorld(t)
	w.values["a"] = "old"
	crashDuring(w, call("dead", "mark", "a", "slow"))
	p := w.start()
	expect(t, "the changes", p.do(call("back", "mark", "a", "old")).Changes, Values{})
	expect(t, "what is kept", p.store.ids(begunDir), nil)
}

func TestBegunChangesOutliveAFailure(t *testing.T) {
	w := newWorld(t)
	crashDuring(w, call("dead", "mark", "a", "slow"))
	w.apply = func(context.Context, *op.Call, *workArgs) error { return errors.New("no") }
	p := w.start()
	expect(t, "the failure's changes", p.do(call("failed", "mark", "a", "slow")).Changes, Values{})
	w.values["a"] = "slow"
	expect(t, "the next call's", p.do(call("next", "mark", "a", "slow")).Changes, Values{"a": change("", "slow")})
}
