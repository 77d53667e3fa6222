package job

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/testkit"
)

func expect[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func (w *world) files() map[string]string {
	files := map[string]string{}
	err := filepath.WalkDir(w.dir.Path, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			content, _ := os.ReadFile(path)
			files[path] = fmt.Sprint(info.ModTime(), " ", strings.Trim(string(content), "\x00"))
		}
		return err
	})
	if err != nil {
		w.t.Fatal(err)
	}
	return files
}

func TestOnlyACallThatChangesSomethingWrites(t *testing.T) {
	w := newWorld(t)
	p := w.start()
	w.values["a"] = "1"
	before := w.files()

	dry := call("dry", "set", "a", "2")
	dry.Test = true
	expect(t, "the dry run", p.do(dry), Outcome{Changes: Values{"a": change("1", "2")}, Data: Values{}})
	expect(t, "the converged call", p.do(call("same", "set", "a", "1")), Outcome{Result: new(true), Changes: Values{}, Data: Values{}})
	expect(t, "jobs", p.do(Submission{ID: "list", Function: "jobs"}).Data, Values{"jobs": []any{}, "more": false})
	expect(t, "the state folder", w.files(), before)

	w.apply = func(_ context.Context, call *op.Call, _ *workArgs) error {
		_, err := p.store.read(openDir, call.JobID)
		return err
	}
	expect(t, "a call that looks for its record", p.do(call("real", "set", "a", "2")).Result, new(true))
}

func TestAnIDNamesOneJobForGood(t *testing.T) {
	w := newWorld(t)
	first := w.start()
	const id = "../not a file name"
	want := first.do(call(id, "poke", "a", "1"))
	expect(t, "sent again", first.do(call(id, "poke", "a", "1")), want)
	first.exit()

	second := w.start()
	expect(t, "sent to the next process", second.do(call(id, "poke", "a", "1")), want)
	expect(t, "with other arguments", second.do(call(id, "poke", "a", "2")).Code, op.Conflict)
	expect(t, "runs", w.applied.Load(), 1)
}

func TestIdenticalRunsJoinWhileRunningAndAfterARestart(t *testing.T) {
	w := newWorld(t)
	release := w.hold()
	p := w.start()
	expect(t, "the first id", p.begin(call("one", "run", "a", "slow")), "one")
	expect(t, "the twin's id", p.begin(call("two", "run", "a", "slow")), "one")
	release()
	want := p.ask("wait", "one")
	p.exit()

	p = w.start()
	expect(t, "the twin, sent again", p.do(call("two", "run", "a", "slow")), want)
	expect(t, "runs", w.applied.Load(), 1)
	p.do(call("three", "run", "a", "slow"))
	expect(t, "runs after a later call", w.applied.Load(), 2)
}

func TestJobsQueueOnWhatTheyShareAndOnNothingElse(t *testing.T) {
	for _, where := range []string{"one process", "two processes"} {
		t.Run(where, func(t *testing.T) {
			w := newWorld(t)
			release := w.hold()
			p := w.start()
			other := p
			if where == "two processes" {
				other = w.start()
			}
			p.awaitProgress(p.begin(call("first", "poke", "a", "slow")), "held")
			other.awaitProgress(other.begin(call("second", "poke", "a", "2")), "waiting for another job on value:a")
			expect(t, "a job elsewhere", other.do(call("third", "poke", "b", "3")).Result, new(true))
			expect(t, "the status", other.ask("job", "second").Data["status"], "queued")
			release()
			expect(t, "the first job", other.ask("wait", "first").Changes, Values{"a": change("", "slow")})
			expect(t, "the second, planned after it", p.ask("wait", "second").Changes, Values{"a": change("slow", "2")})
		})
	}
}

func TestTheBoundHoldsUpNeitherQueriesNorCancel(t *testing.T) {
	w := newWorld(t)
	w.hold()
	p := w.start(func(o *Options) { o.MaxJobs = 1 })
	p.awaitProgress(p.begin(call("first", "poke", "a", "slow")), "held")
	p.awaitProgress(p.begin(call("second", "poke", "b", "2")), "waiting for one of 1 running jobs to end")
	expect(t, "cancel", p.ask("cancel", "first").Changes, Values{"first": change("running", "canceled")})
	expect(t, "the canceled job", p.ask("wait", "first").Code, op.Canceled)
	expect(t, "the job that waited", p.ask("wait", "second").Result, new(true))
	expect(t, "a second cancel", p.ask("cancel", "first").Changes, Values{})
	expect(t, "an unknown job", p.ask("cancel", "absent").Code, op.NotFound)
}

func TestATimeoutEndsTheWorkAndSaysSo(t *testing.T) {
	w := newWorld(t)
	w.hold()
	slow := call("slow", "poke", "a", "slow")
	slow.Args["timeout"] = "50ms"
	outcome := w.start().do(slow)
	expect(t, "the code", outcome.Code, op.Timeout)
	expect(t, "the comment", outcome.Comment, "timed out after 50ms: the work had not ended; give it a longer timeout")
}

func TestAPanicFailsOneJobAndFreesItsLock(t *testing.T) {
	w := newWorld(t)
	p := w.start()
	w.apply = func(context.Context, *op.Call, *workArgs) error { panic("boom") }
	expect(t, "the code", p.do(call("one", "poke", "a", "1")).Code, op.Internal)
	w.hold()
	expect(t, "the next job", p.do(call("two", "poke", "a", "1")).Result, new(true))
}

func TestSecretsReachNoResultLogOrFile(t *testing.T) {
	const password = "correct-horse"
	w := newWorld(t)
	w.apply = func(_ context.Context, _ *op.Call, args *workArgs) error {
		return errors.New("the server said no to " + args.Password)
	}
	p := w.start()
	login := call("login", "poke", "a", "1")
	login.Args["password"] = password
	expect(t, "the comment", p.do(login).Comment, "the server said no to <redacted>")
	p.exit()
	if everything := fmt.Sprint(w.files(), w.log.String()); strings.Contains(everything, password) || !strings.Contains(w.log.String(), "said no to") {
		t.Error(everything)
	}
}

func TestTheHistoryIsBounded(t *testing.T) {
	w := newWorld(t)
	w.apply = func(_ context.Context, call *op.Call, _ *workArgs) error {
		_, err := call.KeepDir()
		return err
	}
	for i := range 5 {
		p := w.start(func(o *Options) { o.History = 2 })
		id := fmt.Sprint("job-", i)
		p.do(call(id, "poke", "a", "1"))
		p.Stop(patience, op.ErrShutdown)
		// File times are too coarse to order jobs this quick.
		past := time.Now().Add(time.Duration(i-10) * time.Second)
		if err := os.Chtimes(p.store.path(finishedDir, id), past, past); err != nil {
			t.Fatal(err)
		}
	}
	store := w.start().store
	expect(t, "records", store.ids(finishedDir), []string{"job-3", "job-4"})
	expect(t, "kept files", store.ids(keptDir), []string{"job-3", "job-4"})
}

func TestManyCallersOfOneIDShareOneRun(t *testing.T) {
	w := newWorld(t)
	p := w.start()
	var callers sync.WaitGroup
	for i := range 200 {
		callers.Go(func() {
			id := fmt.Sprint("job-", i%20)
			expect(t, id, p.do(call(id, "poke", "a", id)).Result, new(true))
		})
	}
	callers.Wait()
	expect(t, "runs", w.applied.Load(), 20)
}

func TestOnlyAWatchOfAnotherSaltRunKeepsARunFromJoining(t *testing.T) {
	w := newWorld(t)
	w.hold()
	p := w.start()
	begin := func(id, run string, triggered bool) string {
		submission := call(id, "run", "a", "slow")
		submission.RunID, submission.Triggered = run, triggered
		return p.begin(submission)
	}
	begin("first", "run-1", true)
	expect(t, "the same watch", begin("again", "run-1", true), "first")
	expect(t, "the next run, in which no watch fires", begin("plain", "run-2", false), "first")
	expect(t, "a later change", begin("later", "run-3", true), "later")
	onChanges := call("onchanges", "run", "a", "slow")
	onChanges.AfterChange = true
	expect(t, "a change that is no watch's", p.begin(onChanges), "onchanges")
	onChanges.ID = "retry"
	expect(t, "its next attempt", p.begin(onChanges), "onchanges")
}

func TestWaitingForADryRunGivesADryRunsResult(t *testing.T) {
	p := newWorld(t).start()
	dry := call("dry", "set", "a", "1")
	dry.Test = true
	expect(t, "wait", p.ask("wait", p.begin(dry)), Outcome{Changes: Values{"a": change("", "1")}, Data: Values{}})
}

func TestCancelFailsWhenTheWorkMayGoOn(t *testing.T) {
	w := newWorld(t)
	w.apply = func(ctx context.Context, call *op.Call, _ *workArgs) error {
		call.Progressf("held")
		<-ctx.Done()
		return op.ErrNotStopped
	}
	p := w.start()
	p.awaitProgress(p.begin(call("one", "poke", "a", "1")), "held")
	outcome := p.ask("cancel", "one")
	expect(t, "the result", outcome.Result, new(false))
	expect(t, "the comment", outcome.Comment, "cannot stop the work of one: canceled: it may still be running")
}

func TestAnAttachedCallerCancelsItsOwnJobAndLeavesOneThatItJoined(t *testing.T) {
	w := newWorld(t)
	w.hold()
	daemon, local := w.start(), w.start()
	daemon.awaitProgress(daemon.begin(call("theirs", "run", "a", "slow")), "held")
	ctx, interrupt := context.WithCancelCause(t.Context())
	own, twin := call("own", "run", "b", "slow"), call("twin", "run", "a", "slow")
	own.Attached, twin.Attached = true, true

	outcome, err := local.Do(ctx, own, func(op.Progress) { interrupt(errCanceled) })
	expect(t, "its own job", fmt.Sprint(outcome.Code, " ", err), "canceled <nil>")
	_, err = local.Do(ctx, twin, func(op.Progress) {})
	expect(t, "the joined call was interrupted", errors.Is(err, errCanceled), true)
	expect(t, "the job that it joined", daemon.ask("job", "theirs").Data["status"], "running")
}

func TestOldJobsLoseTheirFilesPastTheBoundAtAnyDepth(t *testing.T) {
	store := newWorld(t).start().store
	for age, id := range []string{"new", "old"} {
		results, past := filepath.Join(store.path(keptDir, id), "results"), time.Now().Add(-time.Duration(age)*time.Hour)
		sparse, record := filepath.Join(results, "log"), store.path(finishedDir, id)
		if err := errors.Join(os.MkdirAll(results, 0o700), os.WriteFile(sparse, nil, 0o600), os.Truncate(sparse, keptBytes+1),
			os.WriteFile(record, nil, 0o600), os.Chtimes(record, past, past)); err != nil {
			t.Fatal(err)
		}
	}
	expect(t, "the error", store.trim(10, func(string) bool { return false }, nil), nil)
	expect(t, "kept files", store.ids(keptDir), []string{"new"})
	expect(t, "records", store.ids(finishedDir), []string{"new", "old"})
}

func TestTrimmingSparesTheFolderOfAnotherProcesssUnrecordedJob(t *testing.T) {
	w := newWorld(t)
	other, p := w.start(), w.start()
	unlock := testkit.Must(other.locks.try(jobLock("young")))
	testkit.Check(t, os.Mkdir(other.store.path(keptDir, "young"), 0o700))
	p.trimHistory()
	expect(t, "while it lives", p.store.has(keptDir, "young"), true)
	unlock()
	p.trimHistory()
	expect(t, "once it is dead", p.store.has(keptDir, "young"), false)
}

func TestABackgroundCallThatCannotWriteLeavesARecordedJobRunning(t *testing.T) {
	w := newWorld(t)
	w.hold()
	p := w.start()
	p.awaitProgress(p.begin(call("one", "run", "a", "slow")), "held")
	job := testkit.Must(p.lookup("one"))
	open := p.store.path(openDir, "")
	testkit.Check(t, errors.Join(os.Rename(open, open+".away"), os.WriteFile(open, nil, 0o600)))
	expect(t, "the answer", p.detach(job).Data, Values{"job": "one"})
}
