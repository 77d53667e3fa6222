package job

import (
	"slices"
	"strings"
	"time"

	"saltbridge/saltbridge/op"
)

// Summary is one row of "jobs".
type Summary struct {
	ID       string    `json:"id"`
	Function string    `json:"function"`
	Name     string    `json:"name"`
	Status   string    `json:"status"`
	Started  time.Time `json:"started"`
	Seconds  float64   `json:"seconds"`
	// Comment is the latest progress, or the first line of the outcome's comment.
	Comment string `json:"comment"`
}

func (j *job) summary() Summary {
	r := j.snapshot()
	progress, _ := j.latest()
	summary := Summary{ID: r.ID, Function: r.Function, Name: r.Name, Started: r.Started.UTC().Truncate(time.Millisecond), Comment: progress.Message}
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
		end, summary.Comment = r.Finished, firstLine(r.Outcome.Comment)
	}
	summary.Seconds = max(0, end.Sub(r.Started).Round(time.Millisecond).Seconds())
	return summary
}

// summaries lists, newest first, every unfinished job, and up to limit of
// those that were recorded or failed. Queries are not jobs to speak of.
func (e *Engine) summaries(limit int) []Summary {
	unfinished, finished := []Summary{}, []Summary{}
	seen := map[string]bool{}
	add := func(job *job) {
		r := job.snapshot()
		if seen[r.ID] || e.kindOf(r.Function) == op.Query {
			return
		}
		seen[r.ID] = true
		if r.Outcome == nil {
			unfinished = append(unfinished, job.summary())
		} else {
			finished = append(finished, job.summary())
		}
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
	stored := e.store.newestFirst()
	for _, id := range stored[:min(limit, len(stored))] {
		if r, err := e.store.read(finishedDir, id); err == nil {
			add(newJob(*r))
		}
	}
	newestFirst := func(a, b Summary) int { return b.Started.Compare(a.Started) }
	slices.SortFunc(finished, newestFirst)
	listed := append(unfinished, finished[:min(limit, len(finished))]...)
	slices.SortStableFunc(listed, newestFirst)
	return listed
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return line
}
