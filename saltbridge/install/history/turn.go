package history

import (
	"slices"
	"time"

	"saltbridge/saltbridge/install/receipt"
)

// A release's calls come one at a time, and none says that it is the last. So
// each part has one turn in a revision, and the call of a part that has had its
// turn begins the next revision.

type turn string

const (
	changed turn = "changed"
	// confirmed is a call that found its files as the revision has them.
	confirmed turn = "confirmed"
)

// longestPause is how long a revision waits for its other parts, where only
// the order of the calls says that they belong together.
const longestPause = time.Hour

// joins reports whether a call that changes the files belongs to the revision.
// at is the index of its part, or -1 for a new one.
func (v *Revision) joins(call *Part, at int, now time.Time) bool {
	var own Part
	if at >= 0 {
		own = v.Parts[at]
	}
	anyChanged := func(holds func(other *Part) bool) bool {
		return slices.ContainsFunc(v.Parts, func(other Part) bool { return other.Turn == changed && holds(&other) })
	}
	switch {
	case call.RunID != "" && (call.RunID == v.RunID || call.RunID == v.ResumedBy):
		return own.Turn != changed || own.RunID == call.RunID
	case call.Label != "" && anyChanged(func(other *Part) bool { return other.Label != "" }):
		return anyChanged(func(other *Part) bool { return other.Label == call.Label })
	case own.Turn == changed:
		return false
	case anyChanged(call.sharesImage):
		return true
	case own.Turn == confirmed, anyChanged(call.hasOtherVersionOf):
		return false
	case anyChanged(call.sharesTag):
		return true
	}
	return call.RunID == "" && v.RunID == "" && v.isOpen(now) && (at < 0 || v.awaits(at))
}

// isOpen is true while a change was made so lately that others may follow it.
func (v *Revision) isOpen(now time.Time) bool {
	return now.Sub(v.Time) < longestPause && slices.ContainsFunc(v.Parts, func(p Part) bool { return p.Turn == changed })
}

// awaits reports whether a part's turn is still to come: neither it nor a later part has had one.
func (v *Revision) awaits(at int) bool {
	return !slices.ContainsFunc(v.Parts[at:], func(p Part) bool { return p.Turn != "" })
}

// confirm notes a call that changed nothing, and reports whether that was news.
func (v *Revision) confirm(call *Part, at int, now time.Time) bool {
	own := &v.Parts[at]
	switch {
	case !v.isOpen(now):
		return false
	case v.awaits(at):
		own.Turn = confirmed
	case own.Turn == changed && call.RunID != "" && call.RunID != v.RunID && call.RunID != v.ResumedBy && v.awaits(len(v.Parts)-1):
		// The run that made the change did not reach the last part.
		v.ResumedBy = call.RunID
	default:
		return false
	}
	return true
}

func (p *Part) anyPair(other *Part, related func(a, b receipt.Origin) bool) bool {
	return slices.ContainsFunc(p.Origins, func(a receipt.Origin) bool {
		return slices.ContainsFunc(other.Origins, func(b receipt.Origin) bool { return related(a, b) })
	})
}

// sharesImage does not count an image that a part with several has merely kept.
func (p *Part) sharesImage(other *Part) bool {
	sameDigest := func(a, b receipt.Origin) bool { return a.Digest != "" && a.Digest == b.Digest }
	return p.anyPair(other, sameDigest) && !p.hasOtherVersionOf(other)
}

func (p *Part) hasOtherVersionOf(other *Part) bool {
	return p.anyPair(other, func(a, b receipt.Origin) bool { return a.Repository() == b.Repository() && a.Digest != b.Digest })
}

func (p *Part) sharesTag(other *Part) bool {
	return p.anyPair(other, func(a, b receipt.Origin) bool { return a.Version() == b.Version() && a.Version() != "latest" })
}
