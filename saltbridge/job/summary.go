package job

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"saltbridge/saltbridge/op"
)

// Summary is one row of "jobs".
type Summary struct {
	ID         string    `json:"id"`
	Function   string    `json:"function"`
	Name       string    `json:"name"`
	Status     string    `json:"status"`
	Started    time.Time `json:"started"`
	Finished   time.Time `json:"finished,omitzero"`
	Seconds    float64   `json:"seconds"`
	Code       op.Code   `json:"code,omitempty"`
	JID        string    `json:"jid,omitempty"`
	State      string    `json:"state,omitempty"`
	Background bool      `json:"background"`
	Test       bool      `json:"test,omitempty"`
	// Comment is the latest progress, or the first line of the outcome's comment.
	Comment string `json:"comment"`
}

func (j *job) summary() Summary { return j.summaryOf(j.snapshot()) }

func (j *job) summaryOf(r record) Summary {
	progress, _ := j.latest()
	summary := Summary{
		ID: r.ID, Function: r.Function, Name: r.Name, Started: r.Started.UTC().Truncate(time.Millisecond),
		JID: r.JID, State: r.StateID, Background: r.Background, Test: r.Test, Comment: progress.Message,
	}
	end := time.Now()
	switch {
	case r.Outcome == nil && (j.acting.Load() || r.Applying):
		summary.Status = "running"
	case r.Outcome == nil:
		summary.Status = "queued"
	case r.Outcome.Code == op.Canceled, r.Outcome.Code == op.Interrupted:
		summary.Status = string(r.Outcome.Code)
	case r.Outcome.Failed():
		summary.Status = "failed"
	default:
		summary.Status = "succeeded"
	}
	if r.Outcome != nil {
		// A record whose outcome could not be stored has no time for its end.
		end = cmp.Or(r.Finished, r.Started)
		summary.Finished, summary.Code, summary.Comment = end.UTC().Truncate(time.Millisecond), r.Outcome.Code, firstLine(r.Outcome.Comment)
	}
	summary.Seconds = max(0, end.Sub(r.Started).Round(time.Millisecond).Seconds())
	return summary
}

// summaries lists what the filter matches, newest first: every unfinished job,
// and up to its limit of those that were recorded or failed. A query is a job
// to speak of only in the background.
func (e *Engine) summaries(wanted *filter) (listed []Summary, more bool) {
	unfinished, finished := []Summary{}, []Summary{}
	seen, now, limit := map[string]bool{}, time.Now(), wanted.Limit
	add := func(job *job) (matches bool) {
		summary := job.summary()
		matches = (summary.Background || e.kindOf(summary.Function) != op.Query) && wanted.matches(summary, now)
		switch {
		case seen[summary.ID] || !matches:
		case summary.Finished.IsZero():
			unfinished = append(unfinished, summary)
		default:
			finished = append(finished, summary)
		}
		seen[summary.ID] = true
		return matches
	}
	for _, job := range append(e.live(), e.openElsewhere()...) {
		add(job)
	}
	e.mu.Lock()
	recent := slices.Clone(e.recent.order)
	e.mu.Unlock()
	for _, job := range slices.Backward(recent) {
		if r := job.snapshot(); r.Outcome.Failed() || r.Applying {
			add(job.job)
		}
	}
	found := 0
	for _, id := range e.store.writtenSince(wanted.Since.resolve(now)) {
		if found > limit {
			break
		}
		if r, err := e.store.read(finishedDir, id); err == nil && add(newJob(*r)) {
			found++
		}
	}
	newestFirst := func(a, b Summary) int { return b.Started.Compare(a.Started) }
	slices.SortFunc(finished, newestFirst)
	listed = append(unfinished, finished[:min(limit, len(finished))]...)
	slices.SortStableFunc(listed, newestFirst)
	return listed, len(finished) > limit
}

// OldestStart returns when the oldest unfinished job began, in any process, or the zero time.
func (e *Engine) OldestStart() time.Time {
	unfinished, _ := e.summaries(&filter{})
	if len(unfinished) == 0 {
		return time.Time{}
	}
	return unfinished[len(unfinished)-1].Started
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return line
}
