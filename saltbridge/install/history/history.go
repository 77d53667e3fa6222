// Package history remembers the revisions of a named release: for each one, the
// whole set of its files, and the calls that installed them.
//
// It changes nothing on the disk. The installer stores what a Release says is
// new, in the transaction that changes the files.
package history

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"saltbridge/saltbridge/install/disk"
	"saltbridge/saltbridge/install/fault"
	"saltbridge/saltbridge/install/receipt"
)

// RecordFile lists a release's revisions. Each other file in the release's
// folder is a list of files or a file's content, named by its SHA-256.
const RecordFile = "record"

// keptRevisions bounds the revisions beside the current one.
const keptRevisions = 5

// Release is one name's record, with the changes that are yet to be stored.
type Release struct {
	disk.Versioned
	Name string `json:"name"`
	// CurrentNumber is the revision that is installed.
	CurrentNumber int `json:"current"`
	// LastNumber is the highest that was ever given out.
	LastNumber int `json:"last"`
	// WentBack is true from a rollback until the next change.
	WentBack bool `json:"went_back,omitempty"`
	// Revisions are oldest first. A release without any has no folder.
	Revisions []*Revision `json:"revisions"`

	// Dir is the release's folder.
	Dir string `json:"-"`
	// Changed is true once the record differs from the stored one.
	Changed bool `json:"-"`
	// Damage, if set, is why the stored revisions were lost.
	Damage error `json:"-"`
	// Contents maps the SHA-256 of each file that was added to a path that holds it.
	Contents map[string]string `json:"-"`

	lists map[string]*list
}

// Revision is one state of the whole set.
type Revision struct {
	Number int `json:"number"`
	// Previous is the revision that this one replaced, or zero.
	Previous int `json:"previous,omitempty"`
	// Time is that of its last change, and Until when it was last replaced.
	Time  time.Time `json:"time"`
	Until time.Time `json:"until,omitzero"`
	// List names its list of files. Content is the same on each host with those files.
	List    string `json:"list"`
	Content string `json:"content"`
	// Parts are in the order of their first calls. An uninstalled release has none.
	Parts []Part `json:"parts"`
	// RunID is the run that changed it last, or was handed that change.
	RunID string `json:"run_id,omitempty"`
	// ResumedBy is a later run, which may complete what that run left undone.
	ResumedBy  string `json:"resumed_by,omitempty"`
	RolledBack bool   `json:"rolled_back,omitempty"`
}

// Part is what one call or state contributes.
type Part struct {
	Destination string           `json:"destination"`
	Owner       string           `json:"owner"`
	State       string           `json:"state,omitempty"`
	Label       string           `json:"label,omitempty"`
	Origins     []receipt.Origin `json:"origins"`
	Mounts      []disk.Mount     `json:"mounts,omitempty"`
	// ByHand is true while no state has installed it, and nobody has named its owner.
	ByHand bool `json:"by_hand,omitempty"`
	// Turn says what its call did while the revision was being made. It is empty
	// for a part that was only carried over.
	Turn  turn   `json:"turn,omitempty"`
	RunID string `json:"run_id,omitempty"`
	Job   string `json:"job,omitempty"`
}

// Read takes a damaged record as empty, and says so in Damage.
func Read(dir string) (*Release, error) {
	r := &Release{}
	found, err := disk.ReadRecord(filepath.Join(dir, RecordFile), r)
	if found && (slices.Contains(r.Revisions, nil) || r.Current() == nil) {
		err = fault.Corrupt.Errorf("cannot read %s: it has no current revision", filepath.Join(dir, RecordFile))
	}
	if errors.Is(err, fault.Corrupt) {
		r, err = &Release{Damage: err}, nil
	}
	r.Dir, r.Contents, r.lists = dir, map[string]string{}, map[string]*list{}
	return r, err
}

// ID is how users name the revision. It cannot be taken for a version.
func (v *Revision) ID() string { return fmt.Sprintf("r%d", v.Number) }

// Uninstalled is true for the revision that an uninstall of everything left.
func (v *Revision) Uninstalled() bool { return len(v.Parts) == 0 }

// Version joins the distinct versions of the parts.
func (v *Revision) Version() string {
	var versions []string
	for i := range v.Parts {
		for _, version := range v.Parts[i].versions() {
			if !slices.Contains(versions, version) {
				versions = append(versions, version)
			}
		}
	}
	slices.Sort(versions)
	return strings.Join(versions, ", ")
}

func (p *Part) versions() (versions []string) {
	if p.Label != "" {
		return []string{p.Label}
	}
	for _, origin := range p.Origins {
		versions = append(versions, origin.Version())
	}
	return versions
}

// Numbered returns nil for a revision that is not kept.
func (r *Release) Numbered(number int) *Revision {
	if i := slices.IndexFunc(r.Revisions, func(v *Revision) bool { return v.Number == number }); i >= 0 {
		return r.Revisions[i]
	}
	return nil
}

// Current returns nil for a release that does not exist.
func (r *Release) Current() *Revision { return r.Numbered(r.CurrentNumber) }

// Find returns the revision with that id, version, image or digest.
func (r *Release) Find(name string) (*Revision, error) {
	hasImage := func(p Part) bool {
		return slices.Contains(p.versions(), name) || slices.ContainsFunc(p.Origins, func(o receipt.Origin) bool { return o.IsCalled(name) })
	}
	for _, matches := range []func(*Revision) bool{
		func(v *Revision) bool { return v.ID() == name },
		func(v *Revision) bool { return v.Version() == name },
		func(v *Revision) bool {
			return !v.Uninstalled() && !slices.ContainsFunc(v.Parts, func(p Part) bool { return !hasImage(p) })
		},
		func(v *Revision) bool { return slices.ContainsFunc(v.Parts, hasImage) },
	} {
		found := slices.DeleteFunc(slices.Clone(r.Revisions), func(v *Revision) bool { return !matches(v) })
		switch {
		case len(found) == 0:
		case slices.ContainsFunc(found, func(v *Revision) bool { return v.Content != found[0].Content }):
			return nil, fault.Invalid.Errorf("%q fits %s, whose files differ; give one of those ids", name, describe(found))
		case slices.Contains(found, r.Current()):
			return r.Current(), nil
		default:
			return found[len(found)-1], nil
		}
	}
	return nil, fault.NoRevision.Errorf("%q is not among the kept revisions; choose one of %s", name, describe(r.Revisions))
}

func describe(revisions []*Revision) string {
	var names []string
	for _, v := range revisions {
		names = append(names, v.String())
	}
	return strings.Join(names, ", ")
}

func (v *Revision) String() string {
	return fmt.Sprintf("%s (%s)", v.ID(), cmp.Or(v.Version(), "uninstalled"))
}

// begin makes a copy of the current revision, in which no part has had its turn, the current one.
func (r *Release) begin(now time.Time) *Revision {
	r.LastNumber++
	next := &Revision{Number: r.LastNumber, Time: now}
	if current := r.Current(); current != nil {
		current.Until = now
		next.Previous, next.List, next.Content = current.Number, current.List, current.Content
		next.Parts = slices.Clone(current.Parts)
		next.close()
	}
	r.Revisions, r.CurrentNumber, r.WentBack, r.Changed = append(r.Revisions, next), next.Number, false, true
	r.trim()
	return next
}

// close keeps later calls from joining the revision.
func (v *Revision) close() {
	v.RunID, v.ResumedBy = "", ""
	for i := range v.Parts {
		v.Parts[i].Turn, v.Parts[i].RunID, v.Parts[i].Job = "", "", ""
	}
}

// trim drops what was rolled back first, so that a bad version which each
// highstate tries again does not push the good ones out.
func (r *Release) trim() {
	for len(r.Revisions) > 1+keptRevisions {
		spare := func(v *Revision) bool { return v != r.Current() && v.Number != r.Current().Previous }
		i := slices.IndexFunc(r.Revisions, func(v *Revision) bool { return spare(v) && v.RolledBack })
		if i < 0 {
			i = slices.IndexFunc(r.Revisions, spare)
		}
		r.Revisions = slices.Delete(r.Revisions, i, i+1)
	}
}

// GoTo makes a kept revision the current one.
func (r *Release) GoTo(target *Revision, now time.Time) {
	from := r.Current()
	if from == target {
		return
	}
	r.WentBack = target.Number < from.Number
	from.Until, from.RolledBack, target.RolledBack = now, r.WentBack, false
	target.close()
	r.CurrentNumber, r.Changed = target.Number, true
	r.Revisions = slices.DeleteFunc(r.Revisions, func(v *Revision) bool { return v == from && v.Uninstalled() })
}

// Prune drops the revisions that were replaced before a time, and returns their
// number. A release that was uninstalled before it goes altogether.
func (r *Release) Prune(before time.Time) int {
	count, current := len(r.Revisions), r.Current()
	r.Revisions = slices.DeleteFunc(r.Revisions, func(v *Revision) bool {
		return v != current && v.Until.Before(before) || current.Uninstalled() && current.Time.Before(before)
	})
	r.Changed = r.Changed || len(r.Revisions) < count
	return count - len(r.Revisions)
}

// HandOver gives a run the current revision, if one of the jobs changed it.
func (r *Release) HandOver(jobs []string, runID string) {
	current := r.Current()
	if current == nil || current.RunID == runID {
		return
	}
	if slices.ContainsFunc(current.Parts, func(p Part) bool { return p.Turn == changed && slices.Contains(jobs, p.Job) }) {
		current.RunID, r.Changed = runID, true
	}
}
