package calico

import (
	"context"
	"errors"
	"fmt"
	"time"

	"saltbridge/saltbridge/calico/datastore"
	"saltbridge/saltbridge/calico/migration"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/kubeapi"
	"saltbridge/saltbridge/wait"
)

func (f *Family) recoverMigration(ctx context.Context, call *op.Call, recorded op.Facts) (op.Result, error) {
	var facts migrationFacts
	if err := recorded.Decode(&facts); err != nil {
		return op.Result{}, err
	}
	m, after, err := f.settleMigration(ctx, call, facts)
	switch {
	case err != nil && facts.Step == migration.Check:
		return op.Result{}, op.ErrUndone
	case err != nil:
		return op.Result{}, op.Errorf(op.Interrupted, "CALICO MAY STILL BE LOCKED: the job was interrupted, and cannot be settled; "+
			"apply the state again from any control node: %w", err)
	}
	changes := facts.Before.changesTo(viewMigration(after))
	result := migrationResult(m, facts.Step, changes, after)
	// A flag can be set before the record is written, or without it.
	own := after.Record.Attempt == m.Attempt || after.Record.Attempt == facts.Predecessor && !changes.isEmpty()
	_, run, refusal := m.Decide(facts.Step, after)
	switch {
	case !own, run && facts.Step != migration.Check:
		return op.Result{}, op.ErrUndone
	case refusal != nil && after.V2Ready.IsTrue():
		return result, op.Errorf(op.Interrupted, "the job was interrupted, and Calico is unlocked; %w", refusal)
	case refusal != nil:
		return result, op.Errorf(op.Interrupted, "the job was interrupted; %w", refusal)
	}
	return result, nil
}

// settleMigration waits for etcd until the job's deadline: after a power cut,
// the daemon is up before it. The migration that it returns is closed.
func (f *Family) settleMigration(ctx context.Context, call *op.Call, facts migrationFacts) (m *migration.Migration, after migration.State, err error) {
	config, err := f.datastoreSearch(facts.Config, kubeapi.KubeArgs{}).Load()
	if err != nil {
		return nil, after, err
	}
	if config.Type == datastore.Kubernetes {
		return nil, after, fmt.Errorf("%s no longer names etcd", config.Source)
	}
	wait.Every(250*time.Millisecond).Poll(ctx, func() bool {
		if m, err = openMigration(ctx, call, config, facts.Options); err == nil {
			defer m.Close()
			after, err = m.Recover(ctx)
		}
		if err == nil || facts.Step == migration.Check || errors.Is(err, migration.ErrBadRecord) {
			return true
		}
		call.Progressf("CALICO MAY STILL BE LOCKED; waiting to settle the interrupted job: %v", err)
		return false
	})
	return m, after, err
}
