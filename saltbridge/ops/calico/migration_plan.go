package calico

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"saltbridge/saltbridge/calico/datastore"
	"saltbridge/saltbridge/calico/migration"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/kubeapi"
)

// migrationFacts is what a job needs to reach etcd again after a crash, and
// to say what it changed.
type migrationFacts struct {
	Step    migration.Step    `json:"step"`
	Config  string            `json:"config"`
	Options migration.Options `json:"options"`
	Before  migrationView     `json:"before"`
	// Predecessor is the attempt that had last written the record.
	Predecessor string `json:"predecessor"`
}

func (f *Family) planMigration(ctx context.Context, call *op.Call, facts migrationFacts) (*op.Plan, error) {
	config, err := f.datastoreSearch(facts.Config, kubeapi.KubeArgs{}).Load()
	if err != nil {
		return nil, err
	}
	if config.Type == datastore.Kubernetes {
		return planKubernetesMigration(ctx, config, facts.Step)
	}
	if facts.Options.Host, err = os.Hostname(); err != nil {
		return nil, err
	}
	facts.Options.Attempt = strings.ToLower(rand.Text()[:12])
	m, err := openMigration(ctx, call, config, facts.Options)
	if err != nil {
		return nil, err
	}
	plan := &op.Plan{Release: m.Close}
	return plan, fillMigrationPlan(ctx, call, m, facts, plan)
}

func openMigration(ctx context.Context, call *op.Call, config *datastore.Config, options migration.Options) (*migration.Migration, error) {
	m, err := migration.Open(ctx, config, options)
	if err == nil {
		m.Progress = func(message string) { call.Progressf("%s", message) }
	}
	return m, err
}

func fillMigrationPlan(ctx context.Context, call *op.Call, m *migration.Migration, facts migrationFacts, plan *op.Plan) error {
	now, err := m.Observe(ctx)
	if err != nil {
		return err
	}
	facts.Before, facts.Predecessor = viewMigration(now), now.Record.Attempt
	plan.Result = migrationResult(m, facts.Step, migrationChanges{}, now)
	next, run, err := m.Decide(facts.Step, now)
	if !run {
		return err
	}
	changes := facts.Before.changesTo(viewMigration(next))
	if call.Test {
		plan.Comment, err = predictMigration(ctx, m, facts.Step, next, &changes)
		plan.Changes, plan.Data = op.ChangesOf(changes), migrationData(m, now)
		return err
	}
	plan.Changes = op.ChangesOf(changes)
	plan.Apply = func(ctx context.Context) (op.Result, error) {
		// The other steps have no reports, and an abort must work on a full disk.
		if facts.Step == migration.Check || facts.Step == migration.Start {
			if m.ReportDir, err = call.KeepDir(); err != nil {
				return op.Result{}, err
			}
		}
		if err := call.Record(facts); err != nil {
			return op.Result{}, err
		}
		outcome, err := m.Apply(ctx, facts.Step)
		made := viewMigration(outcome.Before).changesTo(viewMigration(outcome.After))
		// A start that fails ends in the phase of one that failed before, and yet leaves things behind.
		if before, after := outcome.Before, outcome.After; err != nil && before.Record.Backup != after.Record.Backup {
			made.Backup = op.Change{New: after.Record.Backup}
			if before.V3Keys != after.V3Keys {
				made.V3Keys = op.Change{Old: before.V3Keys, New: after.V3Keys}
			}
		}
		return migrationResult(m, facts.Step, made, outcome.After), err
	}
	return nil
}

// predictMigration answers test=True, with the upgrader's own dry run where
// the step would convert data. It adds to the changes.
func predictMigration(ctx context.Context, m *migration.Migration, step migration.Step, next migration.State, changes *migrationChanges) (string, error) {
	if step == migration.Start && next.Phase() != migration.Started {
		return "", op.Errorf(op.Refused, "would undo an interrupted start and unlock Calico, then refuse to start again over the v3 data that it left")
	}
	var err error
	switch step {
	case migration.Check, migration.Start:
		err = m.DryRun(ctx)
	case migration.Complete:
		err = m.CheckUpgrader()
	}
	comment := fmt.Sprintf("Would %s the migration.", step)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		// An earlier state of the same run may be about to install it.
		comment += fmt.Sprintf(" The upgrader %s is not there yet, so it was not tried.", m.Upgrader)
		if step == migration.Check {
			changes.DryRun = op.Change{New: "pending"}
		}
	case err != nil:
		return "", err
	case step == migration.Check && !changes.isEmpty():
		comment = "Would unlock Calico. The upgrader's dry run passed."
	case step == migration.Check:
		comment = migrationComment(step, next)
	}
	return comment, nil
}

// planKubernetesMigration has nothing to drive: there calico/node converts its own data.
func planKubernetesMigration(ctx context.Context, config *datastore.Config, step migration.Step) (*op.Plan, error) {
	cluster, err := config.Read(ctx)
	switch {
	case err != nil && !errors.Is(err, datastore.ErrNoData):
		return nil, err
	case !cluster.Ready || step == migration.Abort:
		return nil, op.Errorf(op.Refused, "refusing to %s the migration: it is for etcd, and %s names the Kubernetes datastore", step, config.Source)
	}
	return &op.Plan{Result: op.Result{
		Comment: "The Kubernetes datastore is ready, and there is nothing to migrate.",
		Data:    map[string]any{"phase": migration.Completed, "v3_ready": true, "v3_version": cluster.Version},
	}}, nil
}
