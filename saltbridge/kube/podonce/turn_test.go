package podonce

import (
	"testing"
	"time"

	"saltbridge/saltbridge/kube/pod"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func newWaiter(host, digest string, triggered bool) *waiter {
	return &waiter{
		Store: Store{Progress: func(string) {}}, caller: Caller{Instance: host, Triggered: triggered},
		digest: digest, claim: Claim{Run: pod.Run{ID: host + digest, Name: host + digest}},
	}
}

// next says what a waiter does on reading the record.
func next(w *waiter, record *Record, at time.Time) string {
	w.turn = nil
	w.decide(record, at)
	switch turn := w.turn; {
	case turn == nil:
		return "waits"
	case turn.Shared != nil && turn.Shared.Succeeded:
		return "skips"
	case turn.Shared != nil:
		return "fails"
	case turn.Answers:
		return "takes over"
	case turn.Abandoned != nil:
		return "clears away"
	}
	return "runs"
}

func expect(t *testing.T, w *waiter, record *Record, want string) {
	t.Helper()
	if got := next(w, record, now); got != want {
		t.Fatalf("%s %s; want: %s", w.caller.Instance, got, want)
	}
}

func TestOnlyTheLastSuccessCounts(t *testing.T) {
	record := &Record{}
	for _, version := range []string{"v1", "v2", "v1"} {
		expect(t, newWaiter("a", version, false), record, "runs")
		record.conclude(true, nil, now)
		expect(t, newWaiter("b", version, false), record, "skips")
	}
	expect(t, newWaiter("a", "v3", false), record, "runs")
	record.conclude(false, nil, now)
	expect(t, newWaiter("b", "v1", false), record, "skips")
}

func TestWaitersShareOnlyTheFailureOfTheirOwnRun(t *testing.T) {
	record, same, other := &Record{}, newWaiter("b", "v1", false), newWaiter("c", "v2", false)
	expect(t, newWaiter("a", "v1", false), record, "runs")
	expect(t, same, record, "waits")
	expect(t, other, record, "waits")
	record.conclude(false, nil, now)
	expect(t, other, record, "runs")
	expect(t, same, record, "fails")
	record.conclude(false, nil, now)
	expect(t, newWaiter("d", "v2", false), record, "runs")
}

func TestOneRunAnswersOneWatchOfEachHost(t *testing.T) {
	record, early := &Record{}, newWaiter("b", "v1", true)
	expect(t, newWaiter("a", "v1", false), record, "runs")
	expect(t, early, record, "waits")
	record.conclude(true, nil, now)
	expect(t, early, record, "runs")
	record.conclude(true, nil, now)

	expect(t, newWaiter("a", "v1", true), record, "skips")
	if got := next(newWaiter("c", "v1", true), &Record{Success: record.Success}, now.Add(2*sharedWatchTime)); got != "runs" {
		t.Errorf("a much later watch %s", got)
	}
	expect(t, newWaiter("a", "v1", true), record, "runs")
	record.conclude(false, nil, now)
	expect(t, newWaiter("c", "v1", false), record, "runs")
}

func TestOnlyASilentClaimIsTakenOver(t *testing.T) {
	for _, test := range []struct {
		digest    string
		unstarted bool
		want      string
	}{{"v1", false, "takes over"}, {"v2", false, "clears away"}, {"v1", true, "clears away"}} {
		record, w := &Record{}, newWaiter("b", test.digest, false)
		expect(t, newWaiter("a", "v1", false), record, "runs")
		record.Running.Run.Unstarted = test.unstarted
		for range 3 {
			record.version += "+"
			for range silentPolls {
				expect(t, w, record, "waits")
			}
		}
		expect(t, w, record, test.want)
		if dropped := record.Running == nil; dropped != test.unstarted {
			t.Errorf("%+v: dropped the claim: %v", test, dropped)
		}
	}
}
