package ops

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
)

// migrationFacts is what a job needs to reach etcd again after a crash, and
// to say what it changed.
type migrationFacts struct {
	Step    migration.Step    `json:"step"`
	Config  string            `json:"config"`
	Options migration.Options `json:"options"`
	Before  migrationView     `json:"before"`
}

// migrationView is the part of the state that changes are reported on.
type migrationView struct {
	Phase   migration.Phase `json:"phase"`
	V2Ready bool            `json:"v2_ready"`
	V3Ready bool            `json:"v3_ready"`
}

func viewMigration(s migration.State) migrationView {
	return migrationView{Phase: s.Phase(), V2Ready: s.V2Ready.IsTrue(), V3Ready: s.Done()}
}

func (v migrationView) changesTo(next migrationView) map[string]any {
	changes := map[string]any{}
	if v.Phase != next.Phase {
		changes["phase"] = op.Change{Old: v.Phase, New: next.Phase}
	}
	// The v2 flag is not read once v3 is ready.
	if v.V2Ready != next.V2Ready && !next.V3Ready {
		changes["v2_ready"] = op.Change{Old: v.V2Ready, New: next.V2Ready}
	}
	if v.V3Ready != next.V3Ready {
		changes["v3_ready"] = op.Change{Old: v.V3Ready, New: next.V3Ready}
	}
	return changes
}

func (h *Host) planMigration(ctx context.Context, call *op.Call, facts migrationFacts) (*op.Plan, error) {
	config, err := h.calicoSearch(facts.Config, KubeArgs{}).Load()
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
	plan, err := planMigrationStep(ctx, call, m, facts)
	if err != nil {
		m.Close()
		return nil, err
	}
	plan.Release = m.Close
	return plan, nil
}

func openMigration(ctx context.Context, call *op.Call, config *datastore.Config, options migration.Options) (*migration.Migration, error) {
	m, err := migration.Open(ctx, config, options)
	if err == nil {
		m.Progress = func(message string) { call.Progressf("%s", message) }
	}
	return m, err
}

func planMigrationStep(ctx context.Context, call *op.Call, m *migration.Migration, facts migrationFacts) (*op.Plan, error) {
	now, err := m.Observe(ctx)
	if err != nil {
		return nil, err
	}
	next, run, err := m.Decide(facts.Step, now)
	if err != nil {
		return nil, err
	}
	facts.Before = viewMigration(now)
	plan := &op.Plan{Result: migrationResult(m, facts.Step, facts.Before, now)}
	if !run {
		return plan, nil
	}
	if call.Test {
		if plan.Result, err = predictMigration(ctx, m, facts.Step, now, next); err != nil {
			return nil, err
		}
	} else {
		plan.Changes = facts.Before.changesTo(viewMigration(next))
	}
	plan.Apply = func(ctx context.Context) (op.Result, error) {
		if m.ReportDir, err = call.KeepDir(); err != nil {
			return op.Result{}, err
		}
		if err := call.Record(facts); err != nil {
			return op.Result{}, err
		}
		outcome, err := m.Apply(ctx, facts.Step)
		result := migrationResult(m, facts.Step, viewMigration(outcome.Before), outcome.After)
		if backup := outcome.After.Record.Backup; backup != outcome.Before.Record.Backup {
			result.Changes["backup"] = op.Change{New: backup}
		}
		if err != nil {
			result.Comment = ""
		}
		return result, err
	}
	return plan, nil
}

// predictMigration answers test=True, with the upgrader's own dry run where
// the step would convert data.
func predictMigration(ctx context.Context, m *migration.Migration, step migration.Step, now, next migration.State) (op.Result, error) {
	changes := viewMigration(now).changesTo(viewMigration(next))
	if step == migration.Start {
		if next.Phase() != migration.Started {
			return op.Result{}, op.Errorf(op.Refused, "would undo an interrupted start and unlock Calico, then refuse to start again over the v3 data that it left")
		}
		changes["backup"] = op.Change{New: "a new file in " + m.BackupDir}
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
			changes["dry_run"] = op.Change{New: "pending"}
		}
	case err != nil:
		return op.Result{}, err
	case step == migration.Check && len(changes) > 0:
		comment = "Would unlock Calico. The upgrader's dry run passed."
	case step == migration.Check:
		comment = migrationComment(step, now)
	}
	return op.Result{Changes: changes, Comment: comment, Data: migrationData(m, now)}, nil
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

func (h *Host) recoverMigration(ctx context.Context, call *op.Call, recorded op.Facts) (op.Result, error) {
	var facts migrationFacts
	if err := recorded.Decode(&facts); err != nil {
		return op.Result{}, err
	}
	// Calico must be unlocked even if the job's deadline passed while the daemon was down.
	ctx = context.WithoutCancel(ctx)
	unsettled := func(err error) (op.Result, error) {
		if facts.Step == migration.Check {
			return op.Result{}, op.ErrUndone
		}
		return op.Result{}, op.Errorf(op.Interrupted, "CALICO MAY STILL BE LOCKED: the job was interrupted, and cannot be settled; apply the state again from any control node: %w", err)
	}
	config, err := h.calicoSearch(facts.Config, KubeArgs{}).Load()
	if err == nil && config.Type == datastore.Kubernetes {
		err = fmt.Errorf("%s no longer names etcd", config.Source)
	}
	if err != nil {
		return unsettled(err)
	}
	m, err := openMigration(ctx, call, config, facts.Options)
	if err != nil {
		return unsettled(err)
	}
	defer m.Close()
	after, own, err := m.Recover(ctx)
	if err != nil {
		return unsettled(err)
	}
	result := migrationResult(m, facts.Step, facts.Before, after)
	_, run, refusal := m.Decide(facts.Step, after)
	switch {
	case !own, run:
		return op.Result{}, op.ErrUndone
	case refusal != nil:
		result.Comment = ""
		return result, op.Errorf(op.Interrupted, "the job was interrupted, and %s; %w", migrationLockState(after), refusal)
	}
	return result, nil
}

func migrationLockState(s migration.State) string {
	if s.Done() || s.V2Ready.IsTrue() {
		return "Calico is unlocked"
	}
	return "CALICO IS LOCKED"
}

func migrationResult(m *migration.Migration, step migration.Step, before migrationView, after migration.State) op.Result {
	return op.Result{
		Changes:  before.changesTo(viewMigration(after)),
		Comment:  migrationComment(step, after),
		Data:     migrationData(m, after),
		Warnings: m.Warnings,
	}
}

func migrationComment(step migration.Step, s migration.State) string {
	switch {
	case s.Done():
		return "The migration is complete: the v3 datastore is ready."
	case step == migration.Abort:
		return fmt.Sprintf("Calico %s is unlocked, and no migration is under way.", s.V2Version)
	case s.V2Ready.IsTrue():
		return fmt.Sprintf("Calico %s is unlocked, and the upgrader's dry run passed.", s.V2Version)
	}
	return fmt.Sprintf("The migration is started; Calico stays locked until it is completed or aborted. The v2 keys are saved in %s on %s.",
		s.Record.Backup, s.Record.BackupHost)
}

func migrationData(m *migration.Migration, s migration.State) map[string]any {
	data := map[string]any{"runs": append([]migration.Run{}, m.Runs...)}
	if s.Record.Phase == "" {
		return data
	}
	data["phase"], data["v3_ready"], data["v3_keys"] = s.Phase(), s.Done(), s.V3Keys
	if !s.Done() {
		data["v2_ready"], data["v2_version"] = s.V2Ready.IsTrue(), s.V2Version
	}
	if s.V3 != nil {
		data["v3_version"] = s.V3.Version
	}
	if s.Record.Backup != "" {
		data["backup"], data["backup_host"] = s.Record.Backup, s.Record.BackupHost
	}
	return data
}
