package job

import (
	"context"
	"errors"
	"testing"

	"saltbridge/saltbridge/op"
)

func (p process) ack(id string) {
	p.t.Helper()
	if err := p.Ack(id); err != nil {
		p.t.Fatal(err)
	}
}

func fromState(state string, submission Submission) Submission {
	submission.StateID = state
	return submission
}

func TestChangesAreReportedUntilAcknowledged(t *testing.T) {
	w := newWorld(t)
	// Each call has a process of its own, so nothing is remembered but what is stored.
	do := func(submission Submission) Outcome { return w.start().do(fromState("s", submission)) }
	do(call("lost", "set", "a", "1"))

	dry := call("dry", "set", "a", "1")
	dry.Test = true
	outcome := do(dry)
	expect(t, "a dry run's result", outcome.Result, nil)
	expect(t, "a dry run's changes", outcome.Changes, Values{"a": change("", "1")})
	expect(t, "another state's", w.start().do(fromState("other", call("other", "set", "a", "1"))).Changes, Values{})
	expect(t, "a further change", do(call("lost too", "set", "a", "2")).Changes, Values{"a": change("", "2")})

	w.apply = func(context.Context, *op.Call, *workArgs) error { return errors.New("no") }
	expect(t, "a failure, on which no watch fires", do(call("failed", "set", "a", "3")).Changes, Values{})
	w.start().ack("lost")

	p := w.start()
	expect(t, "after a stale acknowledgement", p.do(fromState("s", call("heard", "set", "a", "2"))).Changes, Values{"a": change("", "2")})
	p.ack("heard")
	expect(t, "afterwards", do(call("last", "set", "a", "2")).Changes, Values{})
}

func TestWaitSettlesTheChangesOfAFunctionButNotOfAState(t *testing.T) {
	for state, want := range map[string]Values{"": {}, "s": {"a": change("", "1")}} {
		w := newWorld(t)
		p := w.start()
		p.begin(fromState(state, call("one", "set", "a", "1")))
		expect(t, "wait", p.do(call("waiter", "wait", "one", "")).Changes, Values{"a": change("", "1")})
		p.ack("waiter")
		expect(t, "the next call", w.start().do(fromState(state, call("two", "set", "a", "1"))).Changes, want)
	}
}
