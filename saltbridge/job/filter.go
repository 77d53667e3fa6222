package job

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/scalar"
)

// filter is the arguments of "jobs".
type filter struct {
	Name       string   `arg:"name" help:"Only jobs with this name, or with one that this glob matches."`
	Function   []string `arg:"function" help:"Only jobs of these functions."`
	Status     []string `arg:"status" enum:"queued|running|succeeded|failed|canceled=cancelled|interrupted" help:"Only jobs with one of these statuses."`
	Since      moment   `arg:"since" help:"Only jobs that had not ended by then."`
	Until      moment   `arg:"until" help:"Only jobs that had started by then."`
	Background *bool    `arg:"background" help:"Only jobs that were sent to the background, or only the others."`
	Limit      int      `arg:"limit" default:"50" help:"How many finished jobs to list."`
}

func (f *filter) Validate() error {
	if f.Limit < 0 {
		return errors.New("limit must not be negative")
	}
	if now := time.Now(); f.Until.isSet() && f.Since.resolve(now).After(f.Until.resolve(now)) {
		return errors.New("since is later than until, so no job can match; a duration counts back from now")
	}
	return nil
}

// checkFunctions refuses a mistyped function, which would pass for one without jobs.
func (f *filter) checkFunctions(catalogue op.Catalogue) error {
	for i, function := range f.Function {
		f.Function[i] = strings.TrimPrefix(function, "saltbridge.")
		if _, err := catalogue.Find(f.Function[i]); err != nil {
			return op.Errorf(op.BadArgument, "argument \"function\": %v", err)
		}
	}
	return nil
}

func (f *filter) matches(job Summary, now time.Time) bool {
	switch {
	case f.Name != "" && !matchesName(f.Name, job.Name),
		len(f.Function) > 0 && !slices.Contains(f.Function, job.Function),
		len(f.Status) > 0 && !slices.Contains(f.Status, job.Status),
		f.Background != nil && *f.Background != job.Background,
		!job.Finished.IsZero() && job.Finished.Before(f.Since.resolve(now)),
		f.Until.isSet() && job.Started.After(f.Until.resolve(now)):
		return false
	}
	return true
}

// matchesName lets a star match slashes too, as Salt's globs do.
func matchesName(pattern, name string) bool {
	flat := func(text string) string { return strings.ReplaceAll(strings.TrimSuffix(text, "/"), "/", "\x00") }
	matched, _ := path.Match(flat(pattern), flat(name)) // What is no glob may still be the name.
	return matched || flat(pattern) == flat(name)
}

// moment is a time, or a duration before now.
type moment struct {
	At  time.Time      `json:"at"`
	Ago *time.Duration `json:"ago"`
}

func (*moment) ArgType() string { return "time, or duration before now" }

// timeLayouts without a zone are read in the host's.
var timeLayouts = []string{
	time.RFC3339, "2006-01-02 15:04:05Z07:00", "2006-01-02T15:04:05", time.DateTime, "2006-01-02T15:04", "2006-01-02 15:04", time.DateOnly,
}

func (m *moment) DecodeArg(value any) error {
	text, _ := value.(string)
	for _, layout := range timeLayouts {
		if at, err := time.ParseInLocation(layout, scalar.Trim(text), time.Local); err == nil {
			m.At = at
			return nil
		}
	}
	if count, inDays := strings.CutSuffix(scalar.Trim(text), "d"); inDays {
		if days, err := scalar.Number(count); err == nil {
			value = days * (24 * time.Hour).Seconds()
		}
	}
	ago, err := scalar.Duration(value)
	if err != nil {
		return fmt.Errorf("want a duration such as 90m or 7d, or a time such as 2026-01-31 or 2026-01-31T08:00:00Z, got %s", scalar.Describe(value))
	}
	m.Ago = &ago
	return nil
}

func (m moment) isSet() bool { return m.Ago != nil || !m.At.IsZero() }

// resolve gives the zero time for a moment that is not set.
func (m moment) resolve(now time.Time) time.Time {
	if m.Ago != nil {
		return now.Add(-*m.Ago)
	}
	return m.At
}
