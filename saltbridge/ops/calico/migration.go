package calico

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"saltbridge/saltbridge/calico/datastore"
	"saltbridge/saltbridge/calico/migration"
	"saltbridge/saltbridge/op"
)

// MigrationArgs is embedded in the arguments of the four migration states.
type MigrationArgs struct {
	Args
	Upgrader string        `arg:"upgrader,path" default:"/usr/bin/calico-upgrade" help:"The calico-upgrade program."`
	LockTTL  time.Duration `arg:"lock_ttl" default:"30s" help:"How long the lock in etcd outlives a node that dies. The upgrader is killed when etcd stays silent for two thirds of it."`
}

// Validate refuses a lease that could not be renewed in time.
func (a *MigrationArgs) Validate() error {
	if a.LockTTL < 3*time.Second {
		return errors.New(`argument "lock_ttl": must be at least 3 seconds`)
	}
	return nil
}

// ConversionArgs is for the states that have the upgrader convert data.
type ConversionArgs struct {
	MigrationArgs
	IgnoreV3Data bool `arg:"ignore_v3_data" help:"Go ahead although etcd holds v3 data: the upgrader overwrites what it converts, and leaves the rest."`
}

type checkMigrationArgs struct {
	ConversionArgs
	Unlock bool `arg:"unlock" help:"Set Calico's Ready flag if it is false. This is never done once v3 data exists."`
}

type startMigrationArgs struct {
	ConversionArgs
	BackupDir string `arg:"backup_dir,path" help:"Where the v2 keys are saved. When unset: calico in the daemon's state folder."`
}

func (f *Family) migrationOperations() []*op.Operation {
	return []*op.Operation{
		declareMigration(f, migration.Check, "calico_migration_ready",
			"Check that a Calico 2.6 cluster can be migrated to Calico 3.\n\n"+
				"The cluster must be 2.6.5 or later and below 3, Calico must be unlocked, and the upgrader's dry run must pass. "+
				"It also succeeds once the migration has started or is complete.",
			func(a *checkMigrationArgs) (MigrationArgs, migration.Options) {
				return a.MigrationArgs, migration.Options{IgnoreV3Data: a.IgnoreV3Data, Unlock: a.Unlock}
			}),
		declareMigration(f, migration.Start, "calico_migration_started",
			"Lock Calico and copy its data from etcd's v2 API to v3.\n\n"+
				"It first saves the v2 keys to a file, and afterwards confirms the outcome in etcd. After a failure it unlocks "+
				"Calico again. After a success, no new pod gets a network until the migration is completed or aborted.",
			func(a *startMigrationArgs) (MigrationArgs, migration.Options) {
				folder := cmp.Or(a.BackupDir, f.BackupDir)
				return a.MigrationArgs, migration.Options{IgnoreV3Data: a.IgnoreV3Data, BackupDir: folder, OwnsBackupDir: a.BackupDir == ""}
			}),
		declareMigration(f, migration.Complete, "calico_migration_completed",
			"Put Calico's v3 datastore into service.\n\n"+
				"Apply it when every node runs Calico 3. It refuses unless a start is known to have succeeded, and confirms "+
				"that the datastore is ready. There is no way back.",
			plainMigration),
		declareMigration(f, migration.Abort, "calico_migration_aborted",
			"Give the cluster back to Calico 2.\n\n"+
				"It unlocks the v2 data and leaves the v3 data in place. It refuses once the migration is complete.",
			plainMigration),
	}
}

func plainMigration(a *MigrationArgs) (MigrationArgs, migration.Options) {
	return *a, migration.Options{}
}

func declareMigration[A any](f *Family, step migration.Step, state, help string, read func(*A) (MigrationArgs, migration.Options)) *op.Operation {
	return op.Declare(op.Spec[A]{
		Info: op.Info{
			Function: "calico_" + string(step) + "_migration", State: state, Kind: op.State, Timeout: 15 * time.Minute,
			RunsOnFullDisk: step == migration.Abort,
			Help:           help,
			Example:        "upgrader=/usr/local/bin/calico-upgrade",
			StateExample:   fmt.Sprintf("%s the migration:\n  saltbridge.%s:\n    - upgrader: /usr/local/bin/calico-upgrade", step, state),
			Codes: map[error]op.Code{
				datastore.ErrBadConfig:     op.BadArgument,
				datastore.ErrNotConfigured: op.NotFound,
				migration.ErrRefused:       op.Refused,
				migration.ErrBadRecord:     op.Corrupt,
				migration.ErrLockLost:      op.Conflict,
				migration.ErrUpgrader:      op.ExitStatus,
			},
		},
		Locks: func(*A) []string { return []string{"calico:migration"} },
		Plan: func(ctx context.Context, call *op.Call, a *A) (*op.Plan, error) {
			args, options := read(a)
			options.Upgrader, options.LockTTL = args.Upgrader, args.LockTTL
			return f.planMigration(ctx, call, migrationFacts{Step: step, Config: args.Config, Options: options})
		},
		Recover: f.recoverMigration,
	})
}
