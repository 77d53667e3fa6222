package job

import (
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"saltbridge/saltbridge/durable"
	"saltbridge/saltbridge/op"
)

// crashDuring leaves the open record of a job whose process is gone.
func crashDuring(w *world, submission Submission) {
	w.hold()
	p := w.start()
	p.awaitProgress(p.begin(submission), "held")
	p.exit()
	w.apply = func(context.Context, *op.Call, *workArgs) error { return nil }
}

func adoptAs(changes Values) func(context.Context, op.Facts) (op.Result, error) {
	return func(_ context.Context, facts op.Facts) (result op.Result, err error) {
		err = facts.Decode(&result.Comment)
		result.Changes = changes
		return result, err
	}
}

func TestAnAdoptedJobAnswersItsCaller(t *testing.T) {
	for _, daemon := range []bool{true, false} {
		w := newWorld(t)
		submission := call("one", "run", "a", "slow")
		crashDuring(w, submission)
		w.recovered = adoptAs(nil)
		p := w.start()
		if daemon {
			p.Recover()
		}
		expect(t, "the comment", p.do(submission).Comment, "facts of a")
		expect(t, "runs", w.applied.Load(), 1)
		expect(t, "open records", p.store.ids(openDir), nil)
	}
}

func TestAnActionOfUnknownOutcomeIsNotRepeated(t *testing.T) {
	w := newWorld(t)
	submission := call("one", "poke", "a", "slow")
	crashDuring(w, submission)
	p := w.start()
	p.Recover()
	expect(t, "the code", p.do(submission).Code, op.Interrupted)
	expect(t, "the status", p.ask("job", "one").Data["status"], "interrupted")
	expect(t, "runs", w.applied.Load(), 1)
}

func TestAnUndoneJobStartsAfreshWhenSentAgain(t *testing.T) {
	w := newWorld(t)
	submission := call("one", "set", "a", "slow")
	crashDuring(w, submission)
	w.recovered = func(context.Context, op.Facts) (op.Result, error) { return op.Result{}, op.ErrUndone }
	p := w.start()
	p.Recover()
	expect(t, "wait", p.ask("wait", "one").Code, op.Interrupted)
	expect(t, "sent again", p.do(submission).Changes, Values{"a": change("", "slow")})
	expect(t, "wait afterwards", p.ask("wait", "one").Result, new(true))
}

func TestADeadJobIsSettledBeforeTheNextOnItsLock(t *testing.T) {
	w := newWorld(t)
	crashDuring(w, call("one", "set", "a", "slow"))
	w.recovered = func(context.Context, op.Facts) (op.Result, error) {
		w.values["a"] = "slow"
		return op.Result{Changes: Values{"a": change("", "slow")}}, nil
	}
	outcome := w.start().do(call("two", "set", "a", "slow"))
	expect(t, "the changes, which the dead job's caller never got", outcome.Changes, Values{"a": change("", "slow")})
	expect(t, "runs", w.applied.Load(), 1)
}

func TestALiveProcessKeepsItsJob(t *testing.T) {
	w := newWorld(t)
	release := w.hold()
	local, daemon := w.start(), w.start()
	local.awaitProgress(local.begin(call("one", "poke", "a", "slow")), "held")
	daemon.Recover()
	expect(t, "cancel", daemon.ask("cancel", "one").Code, op.Refused)
	release()
	expect(t, "wait", daemon.ask("wait", "one").Result, new(true))
}

func TestRecoverySweepsOnlyTheTemporariesOfTheDead(t *testing.T) {
	w := newWorld(t)
	w.hold()
	p := w.start()
	p.awaitProgress(p.begin(call("job-1", "poke", "a", "slow")), "held")
	for _, name := range []string{".job-1987", ".job-2987"} {
		if err := os.WriteFile(p.store.path(openDir, name), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	w.start().Recover()
	expect(t, "which remain", []bool{p.store.has(openDir, ".job-1987"), p.store.has(openDir, ".job-2987")}, []bool{true, false})
}

func TestStoredFormats(t *testing.T) {
	p := newWorld(t).start()
	for id, text := range map[string]string{
		"first": `{"format":1,"id":"first","function":"set","name":"a","fingerprint":"f","pid":1,"started":"2026-01-01T00:00:00Z",` +
			`"deadline":"2026-01-01T00:01:00Z","finished":"2026-01-01T00:00:02Z","outcome":{"result":true,"changes":{"n":9007199254740993},"comment":"c","data":{}}}`,
		"newer": `{"format":99,"id":"newer"}`,
	} {
		if err := os.WriteFile(p.store.path(finishedDir, id), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	expect(t, "format 1", p.ask("wait", "first"), Outcome{Result: new(true), Changes: Values{"n": int64(9007199254740993)}, Comment: "c", Data: Values{}})
	if outcome := p.ask("job", "newer"); !outcome.Failed() || !strings.Contains(outcome.Comment, "newer saltbridge") {
		t.Errorf("a newer format gave %+v", outcome)
	}
}

func TestADaemonAdoptsAJobThatDiesLaterUnasked(t *testing.T) {
	w := newWorld(t)
	w.hold()
	adopted := make(chan struct{})
	w.recovered = func(context.Context, op.Facts) (op.Result, error) {
		close(adopted)
		return op.Result{}, nil
	}
	local, daemon := w.start(), w.start()
	local.awaitProgress(local.begin(call("one", "run", "a", "slow")), "held")
	daemon.adoptInterval = time.Millisecond
	daemon.Recover()
	local.exit()
	select {
	case <-adopted:
	case <-time.After(patience):
		t.Error("the job was not adopted")
	}
}

func TestAnAdoptedJobThatIsCanceledInTheQueueStillCleansUp(t *testing.T) {
	w := newWorld(t)
	crashDuring(w, call("one", "set", "a", "slow"))
	w.recovered = adoptAs(nil)
	p := w.start()
	unlock, err := p.locks.try("value:a")
	if err != nil {
		t.Fatal(err)
	}
	p.Recover()
	p.awaitProgress("one", "waiting for another job on value:a")
	job := p.inMemory("one")
	job.report(op.Progress{})
	job.cancel(errCanceled)
	p.awaitProgress("one", "waiting for another job on value:a")
	unlock()
	expect(t, "what its recovery said", p.ask("wait", "one").Comment, "facts of a")
}

func TestAJobThatIsSentAgainWhileItIsBeingUndoneRuns(t *testing.T) {
	w := newWorld(t)
	submission := call("one", "set", "a", "slow")
	crashDuring(w, submission)
	w.recovered = func(context.Context, op.Facts) (op.Result, error) { return op.Result{}, op.ErrUndone }
	p := w.start()
	// Observe is called with the outcome stored and the job's lock still held.
	undone, goOn := make(chan struct{}), make(chan struct{})
	p.Observe = func(_ string, outcome Outcome, _ time.Duration) {
		if outcome.Code == op.Interrupted {
			close(undone)
			<-goOn
		}
	}
	p.Recover()
	<-undone
	impatient := call("one", "set", "a", "slow")
	impatient.Args["timeout"] = "50ms"
	expect(t, "a caller whose time is up first", p.do(impatient).Comment, "cannot start one: its id is in use")
	time.AfterFunc(otherProcessPoll, func() { close(goOn) })
	expect(t, "sent again", p.do(submission).Changes, Values{"a": change("", "slow")})
}

func TestAJobThatIsCanceledWhileItIsBeingUndoneStaysCanceled(t *testing.T) {
	w := newWorld(t)
	submission := call("one", "set", "a", "slow")
	crashDuring(w, submission)
	w.recovered = func(ctx context.Context, _ op.Facts) (op.Result, error) {
		<-ctx.Done()
		return op.Result{}, op.ErrUndone
	}
	p := w.start()
	expect(t, "cancel", p.ask("cancel", "one").Comment, "Canceled one.")
	expect(t, "sent again", p.do(submission).Code, op.Canceled)
	expect(t, "runs", w.applied.Load(), 1)
}

func TestAnAdoptedJobHasExtraTimeUntilItKeepsItsDeadline(t *testing.T) {
	for _, left := range []time.Duration{-time.Hour, 200 * time.Millisecond} {
		w := newWorld(t)
		crashDuring(w, call("one", "run", "a", "slow"))
		p := w.start()
		r, err := p.store.read(openDir, "one")
		if err != nil {
			t.Fatal(err)
		}
		r.Deadline = time.Now().Add(left)
		expect(t, "storing it", durable.WriteJSON(p.store.path(openDir, "one"), r), nil)
		w.recovered = func(ctx context.Context, _ op.Facts) (op.Result, error) {
			expect(t, "at first", ctx.Err(), nil)
			p.inMemory("one").keepDeadline()
			<-ctx.Done()
			extended, _ := ctx.Deadline()
			expect(t, "ended between the two deadlines", time.Now().After(r.Deadline) && time.Now().Before(extended), true)
			return op.Result{}, ctx.Err()
		}
		expect(t, "the code", p.ask("wait", "one").Code, op.Timeout)
	}
}
