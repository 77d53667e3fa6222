package running

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"saltbridge/saltbridge/container"
	"saltbridge/saltbridge/install"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/arg"
	"saltbridge/saltbridge/ops/installing"
)

// Collection is one path to copy from a container to the host.
type Collection struct {
	Source      string `json:"source"`
	Destination string `json:"destination"`
	// Directory says that Destination was written with a slash at its end.
	Directory bool `json:"directory,omitempty"`
}

func (c Collection) written() installing.Destination {
	if c.Directory {
		return installing.DestinationOf(c.Destination + "/")
	}
	return installing.Destination(c.Destination)
}

type Collect []Collection

func (*Collect) ArgType() string { return "map of container path to host path, or list of src:dest" }

func (c *Collect) DecodeArg(value any) error {
	for _, item := range arg.ListOf(value) {
		pairs, err := arg.DecodePairs(item, ":")
		if err != nil {
			return err
		}
		for _, source := range slices.Sorted(maps.Keys(pairs)) {
			to := installing.DestinationOf(pairs[source])
			next := Collection{Source: path.Clean(source), Destination: to.Path(), Directory: to.IsDirectory()}
			if !path.IsAbs(next.Source) || !path.IsAbs(next.Destination) || next.Source == "/" || strings.Contains(next.Destination, ":") {
				return fmt.Errorf("want an absolute path below / in the container and one on the host, got %q and %q", source, pairs[source])
			}
			if slices.ContainsFunc(*c, func(earlier Collection) bool { return earlier.Destination == next.Destination }) {
				return fmt.Errorf("two things are collected to %s; give each a path of its own", next.Destination)
			}
			*c = append(*c, next)
		}
	}
	return nil
}

func (c Collect) Locks() []string {
	var locks []string
	for _, one := range c {
		locks = append(locks, installing.Locks(one.Destination)...)
	}
	return locks
}

// PlanCollecting refuses a run whose output could not be installed.
func (r *Runner) PlanCollecting(ctx context.Context, call *op.Call, order Order, wanted []Collection) (*op.Plan, error) {
	plan, err := r.Plan(ctx, call, order)
	if err != nil || plan.Apply == nil {
		return plan, err
	}
	for _, one := range wanted {
		if err := r.Installer.CheckDestination(call, one.written()); err != nil {
			return plan, fmt.Errorf("cannot collect %s: %w", one.Destination, err)
		}
	}
	return plan, nil
}

// Collect installs each path atomically, and none unless all can be read and
// planned. With clean, what an earlier run collected there is removed.
func (j *Job) Collect(ctx context.Context, wanted []Collection, style CollectStyle, clean bool) (result op.Result, err error) {
	if len(wanted) == 0 {
		return op.Result{}, nil
	}
	if j.Mounts, err = j.Mounts.resolved(ctx, &j.Runner); err != nil {
		return op.Result{}, fmt.Errorf("cannot collect: %w", err)
	}
	// The container names its files, and it has read stdin too.
	j.masker = j.secrets.Masker()
	defer func() { result.Warnings = j.withholdWarnings(result.Warnings) }()
	staging := filepath.Join(j.Run.Dir, "collected")
	defer os.RemoveAll(staging)
	plans := make([]*install.Plan, len(wanted))
	for i, one := range wanted {
		gathered, err := j.Runner.Gather(ctx, one.Source, staging)
		if err == nil {
			plans[i], err = j.planCollection(ctx, one, gathered, style, clean)
		}
		if err != nil {
			return op.Result{}, fmt.Errorf("cannot collect %s: %w", one.Destination, j.withhold(err))
		}
		result.Warnings = append(result.Warnings, gathered.Warnings[:min(len(gathered.Warnings), installing.MaxWarnings)]...)
	}
	beforeCrash := j.Collecting
	if err := j.recordCollecting(wanted, plans); err != nil {
		return result, err
	}
	var changes []install.Change
	names := j.newNameMasker()
	for i := 0; i < len(plans) && err == nil; i++ {
		var outcome install.Outcome
		if outcome, err = plans[i].Apply(ctx, install.Hooks{}); err != nil {
			err = fmt.Errorf("cannot collect %s: %w", wanted[i].Destination, j.withhold(err))
		}
		changes = append(changes, names.changes(wanted[i].Destination, outcome.Changes)...)
		result.Warnings = append(result.Warnings, outcome.Warnings...)
	}
	if collected := j.withEarlier(changes, beforeCrash); len(collected) > 0 {
		result.Changes = map[string]any{"collected": collected}
	}
	return result, err
}

// withEarlier describes the changes, and adds those that were begun before a crash.
func (j *Job) withEarlier(changes []install.Change, earlier map[string]any) map[string]any {
	// Those include these, whose hidden names would not match them.
	if j.cannotMask() && len(earlier) > 0 {
		return earlier
	}
	described := installing.Changes(changes)
	maps.Copy(described, earlier)
	return described
}

func (j *Job) recordCollecting(wanted []Collection, plans []*install.Plan) error {
	var changes []install.Change
	names := j.newNameMasker()
	for i, plan := range plans {
		changes = append(changes, names.changes(wanted[i].Destination, plan.Changes)...)
	}
	if len(changes) == 0 {
		return nil
	}
	j.Collecting = j.withEarlier(changes, j.Collecting)
	return j.Runner.Save()
}

func (j *Job) planCollection(ctx context.Context, one Collection, gathered *container.Gathered, style CollectStyle, clean bool) (*install.Plan, error) {
	parent, err := j.Runner.Locate(ctx, path.Dir(gathered.Root))
	if err != nil {
		return nil, err
	}
	// The arguments were checked alike, but a link may lead into memory.
	if err := j.Mounts.checkCollectable(path.Join(parent.Path, path.Base(gathered.Root))); err != nil {
		return nil, &op.Error{Code: op.BadArgument, Err: err}
	}
	installer, err := j.owner.Installer.OpenSettled(ctx, j.call, one.Destination)
	if err != nil {
		return nil, err
	}
	origin := &install.Origin{Image: j.Image, Digest: j.Digest, Source: one.Source}
	entries := style.entries(gathered, origin, one.Destination, parent.Barred)
	return installer.Plan(ctx, install.Request{
		Destination: string(one.written()), Owner: cmp.Or(j.call.StateID, one.Destination), Clean: clean, RunID: j.call.RunID,
		Entries: one.written().Entries(entries, installing.Style{UID: entries[0].UID, GID: entries[0].GID}),
	})
}

func GatheredEntries(gathered *container.Gathered, style installing.Style, origin *install.Origin) []install.Entry {
	entries := make([]install.Entry, len(gathered.Entries))
	for i, entry := range gathered.Entries {
		entries[i] = install.Entry{Path: entry.Path, State: style.State(entry), Origin: origin}
		entries[i].Open = func(context.Context) (io.ReadCloser, error) {
			// The installer checks the hash of anything but a bare *os.File.
			file, err := gathered.Open(entry)
			return struct{ io.ReadCloser }{file}, err
		}
	}
	return entries
}
