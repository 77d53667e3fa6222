package controlplane

import (
	"context"
	"errors"
	"fmt"
	"time"

	"saltbridge/saltbridge/etcd"
	"saltbridge/saltbridge/op"
)

type snapshotArgs struct {
	Name   string        `arg:"name,required,path" help:"The snapshot's file. It gets the mode 0600, since it holds every Secret of the cluster."`
	MaxAge time.Duration `arg:"max_age" help:"Take none while the file is a whole snapshot that is younger than this. When unset: every call takes one."`
	Keep   int           `arg:"keep" help:"How many snapshots to keep, this one included. Earlier ones get their time after the name. When unset: the last is replaced."`
	EtcdArgs
}

func (a *snapshotArgs) Validate() error {
	if a.Keep < 0 {
		return errors.New("keep must not be negative")
	}
	return nil
}

// snapshotFacts let the next daemon clear what a dead one left.
type snapshotFacts struct {
	Path string `json:"path"`
}

func (f *Family) snapshotOperation() *op.Operation {
	return op.Declare(op.Spec[snapshotArgs]{
		Info: op.Info{
			Function: "snapshot_etcd", State: "etcd_snapshot", Kind: op.State, Timeout: 30 * time.Minute,
			Codes: etcdCodes, Redelivers: true,
			Help: `Save a snapshot of etcd, and verify it.

It comes from a member that a quorum has just confirmed to be up to date, and
appears at its path whole or not at all. The data has its size and SHA-256, and
for a new one the member and the revision.`,
			Example: "/var/backups/etcd/snapshot.db keep=7",
			StateExample: `/var/backups/etcd/snapshot.db:
  saltbridge.etcd_snapshot:
    - max_age: 24h
    - keep: 7`,
		},
		Locks: func(args *snapshotArgs) []string { return []string{"path:" + args.Name} },
		Plan:  f.planSnapshot,
		Recover: func(_ context.Context, _ *op.Call, recorded op.Facts) (op.Result, error) {
			var facts snapshotFacts
			if err := recorded.Decode(&facts); err != nil {
				return op.Result{}, err
			}
			if err := (etcd.Backup{Path: facts.Path}).RemovePartial(); err != nil {
				return op.Result{}, err
			}
			return op.Result{}, op.ErrUndone
		},
	})
}

func (f *Family) planSnapshot(ctx context.Context, call *op.Call, args *snapshotArgs) (*op.Plan, error) {
	backup, err := etcd.Backup{Path: args.Name, MaxAge: args.MaxAge, Keep: args.Keep}.Plan()
	if err != nil {
		return nil, err
	}
	job := snapshotJob{call: call, backup: backup}
	plan := &op.Plan{Result: op.Result{Changes: job.changes(backup.Removed)}}
	if backup.Why == "" {
		plan.Comment = fmt.Sprintf("%s is a whole snapshot from %s.", args.Name, backup.Taken.UTC().Format(time.RFC3339))
		plan.Data = snapshotData(args.Name, backup.Present)
	} else {
		if job.target, job.sources, err = snapshotSources(ctx, args.finder(f.Cluster, call)); err != nil {
			return nil, err
		}
		plan.Comment = fmt.Sprintf("Would save a snapshot from %s to %s, since %s.", job.sources[0].Name, args.Name, backup.Why)
	}
	if len(plan.Changes) > 0 {
		plan.AtRisk = plan.Changes
		plan.Apply = func(ctx context.Context) (op.Result, error) { return job.apply(ctx, plan.Result) }
	}
	return plan, nil
}

func snapshotSources(ctx context.Context, find etcdFinder) (etcd.Target, []etcd.Member, error) {
	target, err := find()
	if err != nil {
		return target, nil, err
	}
	cluster, err := target.Inspect(ctx)
	if err != nil {
		return target, nil, err
	}
	sources, err := cluster.Sources(target.LocalMember)
	return target, sources, err
}

type snapshotJob struct {
	call    *op.Call
	backup  *etcd.BackupPlan
	target  etcd.Target
	sources []etcd.Member
}

func (j snapshotJob) apply(ctx context.Context, planned op.Result) (op.Result, error) {
	path := j.backup.Path
	if err := j.call.Record(snapshotFacts{Path: path}); err != nil {
		return op.Result{}, err
	}
	result := op.Result{Comment: planned.Comment, Data: planned.Data}
	if j.backup.Why != "" {
		snapshot, err := j.backup.Take(ctx, j.target, j.sources, func(done, total int64) {
			j.call.Progress(op.Progress{Message: "Saving " + path, Done: done, Total: total, Unit: "bytes"})
		})
		if err != nil {
			return op.Result{}, fmt.Errorf("cannot save %s: %w", path, err)
		}
		result.Comment = fmt.Sprintf("Saved and verified %s, from %s at revision %d.", path, snapshot.Member, snapshot.Revision)
		result.Data = snapshotData(path, snapshot)
		result.Data["member"], result.Data["revision"] = snapshot.Member, snapshot.Revision
	}
	removed, err := j.backup.Prune()
	result.Changes = j.changes(removed)
	return result, err
}

type snapshotChanges struct {
	Saved   string   `json:"saved"`
	Kept    string   `json:"kept"`
	Removed []string `json:"removed"`
}

func (j snapshotJob) changes(removed []string) map[string]any {
	changes := snapshotChanges{Kept: j.backup.KeptAs, Removed: removed}
	if j.backup.Why != "" {
		changes.Saved = j.backup.Path
	}
	return op.ChangesOf(changes)
}

func snapshotData(path string, snapshot etcd.Snapshot) map[string]any {
	return map[string]any{"path": path, "size": snapshot.Size, "sha256": snapshot.SHA256}
}
