package migration

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"saltbridge/saltbridge/calico/datastore"
)

// ErrStillLocked is the loud failure: no pod can get a network.
var ErrStillLocked = errors.New("CALICO MAY STILL BE LOCKED, so that no new pod gets a network; " +
	"abort the migration from any control node as soon as etcd answers")

func (m *Migration) check(ctx context.Context) error {
	// The dry run ignores the flag, so a cluster that fails it stays as it is.
	if err := m.DryRun(ctx); err != nil || m.seen.V2Ready.IsTrue() {
		return err
	}
	if err := m.refresh(ctx); err != nil {
		return err
	}
	if _, run, err := m.Decide(Check, m.seen); !run || m.seen.V2Ready.IsTrue() {
		return err
	}
	err := m.setReady(ctx)
	// A write that fails may still have happened.
	if err != nil && m.refresh(ctx) == nil && m.seen.V2Ready.IsTrue() {
		return nil
	}
	return err
}

func (m *Migration) start(ctx context.Context) error {
	if !m.seen.V2Ready.IsTrue() {
		m.Warnings = append(m.Warnings, fmt.Sprintf("A start from %s was interrupted, and had left Calico locked.", m.seen.Record.Host))
		if err := m.abort(ctx); err != nil {
			return err
		}
		if _, _, err := m.Decide(Start, m.seen); err != nil {
			return fmt.Errorf("an interrupted start was undone and Calico is unlocked again; %w", err)
		}
	}
	if err := m.CheckUpgrader(); err != nil {
		return err
	}
	backup, err := m.saveV2(ctx)
	if err != nil {
		return err
	}
	// A write that fails may still have happened, so it is settled too.
	earlier := m.seen.Record
	failure := m.record(ctx, Record{Backup: backup, BackupHost: m.Host}, Starting)
	if failure == nil {
		m.dropSuperseded(earlier)
		failure = m.upgrade(ctx, "start")
	}
	err = m.settle(ctx, func(ctx context.Context) error {
		if !m.recorded(Starting) {
			return nil
		}
		if failure == nil {
			err := m.confirmStart(ctx)
			if err != nil && !errors.Is(err, errUnconfirmed) {
				return err
			}
			failure = err
		}
		if failure != nil {
			return m.rollBack(ctx)
		}
		record := m.seen.Record
		record.ReadyIndex, record.InfoRevision = m.seen.V2Ready.ModifiedIndex, m.seen.v3Created
		return m.record(ctx, record, Started)
	})
	if err == nil && failure == nil && m.seen.startHolds() {
		return nil
	}
	return m.startFailure(cmp.Or(failure, err, ErrLockLost), err)
}

// startFailure adds to the cause what has become of the cluster.
func (m *Migration) startFailure(cause, unsettled error) error {
	var aftermath string
	switch s := m.seen; {
	case unsettled != nil:
		return fmt.Errorf("%w (%s). Cannot start the migration: %w", ErrStillLocked, unsettled.Error(), cause)
	case s.V3Ready():
		aftermath = "The v3 datastore is ready, so v2 was left as it is"
		if s.Locked() {
			aftermath += ": CALICO IS LOCKED on every node that runs Calico 2"
		}
	case !s.V2Ready.IsTrue():
		aftermath = fmt.Sprintf("CALICO IS LOCKED: %s has taken the migration over, and its phase is %q", s.Record.Host, s.Phase())
	case s.V3Keys > 0:
		aftermath = "The migration was aborted, and Calico is unlocked. Some v3 data remains; before another start, " + clearV3
	default:
		aftermath = "The migration was aborted, and Calico is unlocked"
	}
	return fmt.Errorf("cannot start the migration: %w\n%s", cause, aftermath)
}

const stillLocked = "CALICO IS STILL LOCKED; complete the migration again, or abort it"

func (m *Migration) complete(ctx context.Context) error {
	if err := m.CheckUpgrader(); err != nil {
		return fmt.Errorf("%w\n%s", err, stillLocked)
	}
	doubtful := m.seen.wasCompleted()
	var failure error
	// Writing the phase again would erase the sign that v3 may have been in service.
	if !doubtful {
		failure = m.record(ctx, m.seen.Record, Completing)
	}
	if failure == nil {
		failure = m.upgrade(ctx, "complete")
	}
	err := m.settle(ctx, m.finishCompleting)
	switch {
	case m.seen.Migrated():
		if problem := cmp.Or(failure, err); problem != nil {
			m.Warnings = append(m.Warnings, fmt.Sprintf("The v3 datastore is ready, in spite of this: %v", problem))
		}
		return nil
	case m.seen.V3Ready():
		return fmt.Errorf("cannot complete the migration: %w", notMigratedError(m.seen))
	case err != nil:
		return fmt.Errorf("cannot tell whether the migration is complete, so CALICO MAY STILL BE LOCKED; complete it again: %w", errors.Join(failure, err))
	}
	failure = cmp.Or(failure, errors.New("calico-upgrade complete reported success, but the v3 datastore is not ready"))
	if m.seen.V2Ready.IsTrue() {
		return fmt.Errorf("cannot complete the migration, which was aborted meanwhile: %w", failure)
	}
	return fmt.Errorf("cannot complete the migration: %w\n%s", failure, stillLocked)
}

func (m *Migration) finishCompleting(ctx context.Context) error {
	switch {
	case m.seen.Record.Phase != Completing:
	case m.seen.Migrated():
		return m.record(ctx, m.seen.Record, Completed)
	case m.recorded(Completing) && !m.seen.wasCompleted():
		return m.record(ctx, m.seen.Record, Started)
	}
	return nil
}

func (m *Migration) abort(ctx context.Context) error {
	if v3 := m.seen.V3; v3 != nil && v3.Version != m.seen.V2Version {
		m.Warnings = append(m.Warnings, fmt.Sprintf("A node has run Calico %s; every upgraded node must go back to %s.", v3.Version, m.seen.V2Version))
	}
	decidedAt := m.seen.recordRevision
	err := m.settle(ctx, func(ctx context.Context) error {
		if m.seen.recordRevision != decidedAt {
			return nil
		}
		return m.rollBack(ctx)
	})
	switch {
	case err != nil:
		return fmt.Errorf("%w (%w)", ErrStillLocked, err)
	case m.seen.V3Ready() || !m.seen.V2Ready.IsTrue():
		return fmt.Errorf("cannot abort the migration: another caller has moved it to the phase %q", m.seen.Phase())
	}
	return nil
}

// rollBack gives the cluster back to v2, unless v3 is in service.
func (m *Migration) rollBack(ctx context.Context) error {
	if !m.seen.V3Ready() && !m.seen.V2Ready.IsTrue() {
		if err := m.unlock(ctx); err != nil {
			return err
		}
	}
	if m.seen.V3Ready() {
		return nil
	}
	record := m.seen.Record
	record.ReadyIndex, record.InfoRevision = 0, 0
	return m.record(ctx, record, Aborted)
}

// unlock runs the upgrader's abort. If that does not work it sets the flag
// itself, which is all that abort does.
func (m *Migration) unlock(ctx context.Context) error {
	failure := errors.New("calico-upgrade abort did not unlock Calico")
	if len(m.Runs) == 0 || m.Runs[len(m.Runs)-1].Command != "abort" {
		// It would retry for 30 s, and leave no time for the other way.
		limited, cancel := context.WithTimeout(ctx, m.patience()/2)
		defer cancel()
		failure = cmp.Or(m.upgrade(limited, "abort"), failure)
	}
	if err := m.refresh(ctx); err != nil || m.seen.V3Ready() || m.seen.V2Ready.IsTrue() {
		return err
	}
	if err := m.setReady(ctx); err != nil {
		return err
	}
	m.Warnings = append(m.Warnings, fmt.Sprintf("%s was set directly, because %v", datastore.ReadyKeyV2, failure))
	return nil
}

// setReady cannot be fenced by the lock, which is in the other API. So it
// checks the lock, then writes only if the flag is as it was last read.
func (m *Migration) setReady(ctx context.Context) error {
	err := m.lock.commit(ctx)
	if err == nil {
		err = m.v2.Replace(ctx, datastore.ReadyKeyV2, "true", m.seen.V2Ready.ModifiedIndex)
	}
	if err != nil {
		return fmt.Errorf("cannot unlock Calico: %w", err)
	}
	m.seen.V2Ready.Value = "true"
	return nil
}

// Recover settles an attempt whose process died, and its upgrader with it. A
// start that was not confirmed is undone. If the attempt did not get as far as
// the record, or another caller has since taken over, nothing is touched.
func (m *Migration) Recover(ctx context.Context) (State, error) {
	defer m.releaseLock()
	// Whoever has taken over may hold the lock for long, and is not waited for.
	if m.dropOwnLock(ctx) == nil && m.refresh(ctx) == nil && !m.recorded(Starting) && !m.recorded(Completing) {
		return m.seen, nil
	}
	err := m.settle(ctx, func(ctx context.Context) error {
		switch {
		case m.recorded(Starting):
			return m.rollBack(ctx)
		case m.recorded(Completing):
			return m.finishCompleting(ctx)
		}
		return nil
	})
	return m.seen, err
}
