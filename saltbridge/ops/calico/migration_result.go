package calico

import (
	"fmt"

	"saltbridge/saltbridge/calico/migration"
	"saltbridge/saltbridge/op"
)

// migrationView is the part of the state that changes are reported on.
type migrationView struct {
	Phase   migration.Phase `json:"phase"`
	V2Ready bool            `json:"v2_ready"`
	V3Ready bool            `json:"v3_ready"`
}

func viewMigration(s migration.State) migrationView {
	return migrationView{Phase: s.Phase(), V2Ready: s.V2Ready.IsTrue(), V3Ready: s.V3Ready()}
}

// migrationChanges are what a step changed, or would.
type migrationChanges struct {
	Phase   op.Change `json:"phase"`
	V2Ready op.Change `json:"v2_ready"`
	V3Ready op.Change `json:"v3_ready"`
	// Backup and V3Keys are what a failed start leaves behind.
	Backup op.Change `json:"backup"`
	V3Keys op.Change `json:"v3_keys"`
	// DryRun is the upgrader's, when a dry run could not try it.
	DryRun op.Change `json:"dry_run"`
}

func (c migrationChanges) isEmpty() bool { return c == migrationChanges{} }

func (v migrationView) changesTo(next migrationView) (changes migrationChanges) {
	if v.Phase != next.Phase {
		changes.Phase = op.Change{Old: v.Phase, New: next.Phase}
	}
	// The v2 flag may be out of reach once v3 is ready.
	if v.V2Ready != next.V2Ready && !next.V3Ready {
		changes.V2Ready = op.Change{Old: v.V2Ready, New: next.V2Ready}
	}
	if v.V3Ready != next.V3Ready {
		changes.V3Ready = op.Change{Old: v.V3Ready, New: next.V3Ready}
	}
	return changes
}

func migrationResult(m *migration.Migration, step migration.Step, changes migrationChanges, after migration.State) op.Result {
	return op.Result{
		Changes:  op.ChangesOf(changes),
		Comment:  migrationComment(step, after),
		Data:     migrationData(m, after),
		Warnings: m.Warnings,
	}
}

func migrationComment(step migration.Step, s migration.State) string {
	switch {
	case s.Migrated():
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
	if s.Record.Backup != "" {
		data["backup"], data["backup_host"] = s.Record.Backup, s.Record.BackupHost
	}
	if s.Outdated {
		return data
	}
	data["phase"], data["v3_ready"], data["v3_keys"] = s.Phase(), s.V3Ready(), s.V3Keys
	if !s.V3Ready() {
		data["v2_ready"], data["v2_version"] = s.V2Ready.IsTrue(), s.V2Version
	}
	if s.V3 != nil {
		data["v3_version"] = s.V3.Version
	}
	return data
}
