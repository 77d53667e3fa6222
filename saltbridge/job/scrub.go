package job

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"strings"
)

// shortestSecret spares results from a password such as "a", which would
// blank out every other word and so give itself away.
const shortestSecret = 4

// scrubber is the last guard for secrets that a server echoed in an error.
type scrubber struct{ *strings.Replacer }

func newScrubber(secrets []string) scrubber {
	var pairs []string
	longestFirst := func(a, b string) int { return cmp.Compare(len(b), len(a)) }
	for _, secret := range slices.SortedFunc(slices.Values(secrets), longestFirst) {
		if len(secret) >= shortestSecret {
			pairs = append(pairs, secret, "<redacted>")
		}
	}
	return scrubber{strings.NewReplacer(pairs...)}
}

// text also makes sure that Python can decode what it gets.
func (s scrubber) text(text string) string {
	return strings.ToValidUTF8(s.Replace(text), "\ufffd")
}

func (s scrubber) outcome(outcome *Outcome) {
	leaf := func(value any) any {
		if text, ok := value.(string); ok {
			return s.Replace(text)
		}
		return value
	}
	mapLeaves(map[string]any(outcome.Changes), leaf)
	mapLeaves(map[string]any(outcome.Data), leaf)
	outcome.Comment = s.text(outcome.Comment)
	outcome.Warnings = slices.Clone(outcome.Warnings)
	for i, warning := range outcome.Warnings {
		outcome.Warnings[i] = s.text(warning)
	}
}

type scrubbingHandler struct {
	slog.Handler
	scrubber scrubber
}

func (h scrubbingHandler) Handle(ctx context.Context, record slog.Record) error {
	clean := slog.NewRecord(record.Time, record.Level, h.scrubber.Replace(record.Message), record.PC)
	record.Attrs(func(attr slog.Attr) bool {
		clean.AddAttrs(h.attr(attr))
		return true
	})
	return h.Handler.Handle(ctx, clean)
}

func (h scrubbingHandler) attr(attr slog.Attr) slog.Attr {
	text := attr.Value.Resolve().String()
	if clean := h.scrubber.Replace(text); clean != text {
		return slog.String(attr.Key, clean)
	}
	return attr
}

func (h scrubbingHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	clean := make([]slog.Attr, len(attrs))
	for i, attr := range attrs {
		clean[i] = h.attr(attr)
	}
	return scrubbingHandler{h.Handler.WithAttrs(clean), h.scrubber}
}

func (h scrubbingHandler) WithGroup(name string) slog.Handler {
	return scrubbingHandler{h.Handler.WithGroup(name), h.scrubber}
}
