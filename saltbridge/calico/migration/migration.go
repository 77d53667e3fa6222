// Package migration drives calico-upgrade, which moves a cluster's data from
// etcd's v2 API (Calico 2.6) to its v3 API (Calico 3). It believes etcd, not
// the program, and keeps its phase there so that any node can carry on.
package migration

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"saltbridge/saltbridge/calico/datastore"
	"saltbridge/saltbridge/wait"
)

const (
	requestTimeout = 10 * time.Second
	// courtesyTimeout is for requests whose failure does no harm.
	courtesyTimeout = 3 * time.Second
)

// Options are a caller's choices. They hold no secret, and are what Recover
// needs after a crash.
type Options struct {
	Upgrader     string `json:"upgrader"`
	IgnoreV3Data bool   `json:"ignore_v3_data"`
	Unlock       bool   `json:"unlock"`
	BackupDir    string `json:"backup_dir"`
	// OwnsBackupDir is false for a folder that the user chose, from which nothing is removed.
	OwnsBackupDir bool          `json:"-"`
	LockTTL       time.Duration `json:"lock_ttl"`
	// Host names this node, and Attempt this call, in the lock and the record.
	Host    string `json:"host"`
	Attempt string `json:"attempt"`
}

// Migration is one call's connection to the cluster. It is not for concurrent use.
type Migration struct {
	Options
	Progress func(message string)
	// ReportDir is where the upgrader's reports are kept. When it is empty,
	// they are only returned.
	ReportDir string
	// Runs and Warnings tell what has happened so far.
	Runs     []Run
	Warnings []string

	config *datastore.Config
	v2     *datastore.V2
	v3     *clientv3.Client
	lock   *lock
	// seen is the latest state that was read, or is known from a write.
	seen State
}

// Open connects to both of etcd's APIs, whichever the configuration names.
func Open(ctx context.Context, config *datastore.Config, options Options) (*Migration, error) {
	m := &Migration{Options: options, Progress: func(string) {}, config: config}
	var err error
	if m.v2, err = config.OpenV2(); err != nil {
		return nil, err
	}
	if m.v3, err = config.OpenV3(ctx); err != nil {
		return nil, err
	}
	return m, nil
}

// Close releases the lock and the connections.
func (m *Migration) Close() {
	m.releaseLock()
	m.v2.Close()
	_ = m.v3.Close()
}

func (m *Migration) releaseLock() {
	if m.lock != nil {
		m.lock.release()
		m.lock = nil
	}
}

// Observe writes nothing. It waits until no other caller is at work, so that
// a step in progress is never taken for one that was interrupted.
func (m *Migration) Observe(ctx context.Context) (state State, err error) {
	var holder string
	pace.Poll(ctx, func() bool {
		if state, err = m.read(ctx); err != nil || state.Migrated() {
			return true
		}
		// The two APIs cannot be read at one instant, so look again.
		var again State
		if again, err = m.readV3(ctx); err != nil {
			return true
		}
		if again.Holder != "" {
			holder = again.Holder
			m.Progress("waiting for the migration's lock, held by " + holder)
		}
		if state.Holder != "" || again.Holder != "" || again.recordRevision != state.recordRevision {
			err = errors.New("another caller is at work")
		}
		return err == nil
	})
	if err != nil && holder != "" && ctx.Err() != nil {
		err = heldError(ctx, holder)
	}
	if state.Migrated() && state.V2Ready.IsTrue() {
		m.Warnings = append(m.Warnings, "Both the v2 and the v3 datastore are unlocked, which no migration leaves behind; "+
			"a Calico 3 node that starts before the migration does. Make sure that v3 holds the cluster's data, and that no node still uses v2.")
	}
	return state, err
}

// Outcome is the evidence before and after a step.
type Outcome struct{ Before, After State }

// Apply takes the lock, decides afresh and runs the step. Even with an error,
// the outcome is the last that is known.
func (m *Migration) Apply(ctx context.Context, step Step) (Outcome, error) {
	var err error
	if m.lock, err = m.acquire(ctx); err != nil {
		return Outcome{}, err
	}
	defer m.releaseLock()
	if err := m.refresh(ctx); err != nil {
		return Outcome{}, err
	}
	before := m.seen
	_, run, err := m.Decide(step, before)
	if run {
		err = map[Step]func(context.Context) error{Check: m.check, Start: m.start, Complete: m.complete, Abort: m.abort}[step](ctx)
	}
	return Outcome{before, m.seen}, err
}

func (m *Migration) refresh(ctx context.Context) error {
	state, err := m.read(ctx)
	if err == nil {
		m.seen = state
	}
	return err
}

// record moves the record to a phase, provided that the lock is still held.
func (m *Migration) record(ctx context.Context, record Record, phase Phase) error {
	record.Format, record.Phase = recordFormat, phase
	record.Attempt, record.Host, record.Time = m.Attempt, m.Host, time.Now().UTC().Truncate(time.Second)
	text, err := json.Marshal(record)
	if err == nil {
		err = m.lock.commit(ctx, clientv3.OpPut(RecordKey, string(text)))
	}
	if err != nil {
		return fmt.Errorf("cannot record the phase %q: %w", phase, err)
	}
	m.seen.Record = record
	return nil
}

// patience is the time for finding out and repairing what the upgrader left,
// even after the caller's deadline. It covers the outage that costs the lock.
func (m *Migration) patience() time.Duration {
	return min(max(m.LockTTL*3/2, 10*time.Second), 45*time.Second)
}

// settle repeats an action on fresh evidence, under the lock, until it
// succeeds. It outlasts ctx, a lost lock and a short outage of etcd. No
// upgrader may be running.
func (m *Migration) settle(ctx context.Context, action func(context.Context) error) (err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), m.patience())
	defer cancel()
	pace.Poll(ctx, func() bool {
		failure := m.regainLock(ctx)
		if failure == nil {
			failure = m.refresh(ctx)
		}
		if failure == nil {
			failure = action(ctx)
		}
		// The deadline's own error says less than the one before it.
		if failure == nil || err == nil || ctx.Err() == nil {
			err = failure
		}
		return err == nil || errors.Is(err, ErrBadRecord)
	})
	m.seen.Outdated = err != nil && !m.seen.Migrated()
	return err
}

func (m *Migration) regainLock(ctx context.Context) (err error) {
	if m.lock != nil && m.lock.held.Err() == nil {
		return m.lock.commit(ctx)
	}
	if err := m.dropOwnLock(ctx); err != nil {
		return err
	}
	m.lock, err = m.acquire(ctx)
	return err
}

// recorded reports whether the record is this attempt's, in that phase.
func (m *Migration) recorded(phase Phase) bool {
	return m.seen.Record.Attempt == m.Attempt && m.seen.Record.Phase == phase
}

// pace spaces out the looks at etcd.
var pace = wait.Every(250 * time.Millisecond)
