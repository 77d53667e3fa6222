package migration

import (
	"errors"
	"fmt"

	"saltbridge/saltbridge/calico"
	"saltbridge/saltbridge/calico/datastore"
)

// Step is one of the four things that a caller can ask for.
type Step string

// The steps.
const (
	Check    Step = "check"
	Start    Step = "start"
	Complete Step = "complete"
	Abort    Step = "abort"
)

var (
	// ErrRefused says that the step is not safe on this cluster now.
	ErrRefused = errors.New("refusing")
	// ErrBadRecord says that the record in etcd cannot be understood.
	ErrBadRecord = errors.New("cannot use the migration's record")
)

const clearV3 = "delete the v3 data (ETCDCTL_API=3 etcdctl del --prefix " + datastore.PrefixV3 + ") once no Calico 3 node uses it"

// Decide returns the state that a step would lead to, and whether there is
// anything to run. It is the only place that allows or refuses.
func (m *Migration) Decide(step Step, now State) (next State, run bool, err error) {
	rule := map[Step]func(State) (State, bool, error){
		Check: m.decideCheck, Start: m.decideStart, Complete: decideComplete, Abort: decideAbort,
	}[step]
	if now.V3Ready() {
		rule = func(s State) (State, bool, error) { return s, false, checkInService(step, s) }
	}
	if next, run, err = rule(now); err == nil {
		return next, run, nil
	}
	if now.Locked() && !errors.Is(err, errLocked) {
		err = fmt.Errorf("%w\nCALICO IS LOCKED, so that no new pod gets a network", err)
	}
	return now, false, fmt.Errorf("%w to %s the migration: %w", ErrRefused, step, err)
}

// checkInService is the rule for every step once v3 is ready.
func checkInService(step Step, s State) error {
	switch {
	case !s.Migrated():
		return notMigratedError(s)
	case step == Abort:
		return errors.New("it is complete: the v3 datastore is ready, and the v2 data is stale")
	}
	return nil
}

func notMigratedError(s State) error {
	return fmt.Errorf("the v3 datastore is ready, but holds no confirmed copy of the v2 data (the phase is %q); "+
		"a Calico 3 node marks an empty datastore as ready. To migrate again, %s, and abort. If the v3 data is right, delete %s",
		s.Record.Phase, clearV3, RecordKey)
}

func (m *Migration) decideCheck(s State) (State, bool, error) {
	if s.startHolds() {
		return s, false, nil
	}
	if err := checkSource(s); err != nil {
		return s, false, err
	}
	if !s.V2Ready.IsTrue() {
		if s.V3Keys > 0 || !m.Unlock {
			return s, false, lockedError(s)
		}
		s.V2Ready.Value = "true"
	}
	return s, true, m.checkDestination(s)
}

func (m *Migration) decideStart(s State) (State, bool, error) {
	if s.startHolds() {
		return s, false, nil
	}
	if err := checkSource(s); err != nil {
		return s, false, err
	}
	switch err := m.checkDestination(s); {
	case s.Record.Phase == Starting && !s.V2Ready.IsTrue():
		// A caller died and left Calico locked. That is undone, whether or
		// not a new start may follow.
		if err != nil {
			s.Record.Phase, s.V2Ready.Value = Aborted, "true"
			return s, true, nil
		}
	case !s.V2Ready.IsTrue():
		return s, false, lockedError(s)
	case err != nil:
		return s, false, err
	}
	s.Record.Phase, s.V2Ready.Value = Started, "false"
	return s, true, nil
}

func decideComplete(s State) (State, bool, error) {
	switch phase := s.Record.Phase; {
	case phase == Completed:
		return s, false, errCompletedEarlier
	case phase != Started && phase != Completing:
		return s, false, fmt.Errorf("no start is known to have succeeded (the phase is %q)", phase)
	case !s.hasCopy():
		return s, false, errors.New("the v3 data that the start wrote is gone; abort, and start again")
	case !s.startHolds():
		return s, false, fmt.Errorf("%s was written after the start, so the v3 data may be stale; abort, and start again", datastore.ReadyKeyV2)
	}
	s.Record.Phase, s.V3 = Completed, &datastore.Cluster{Ready: true}
	return s, true, nil
}

func decideAbort(s State) (State, bool, error) {
	underWay := s.Record.Phase != NotStarted && s.Record.Phase != Aborted
	switch {
	case s.wasCompleted():
		return s, false, errCompletedEarlier
	case !s.hasV2():
		return s, false, errNoSource
	case s.V2Ready.IsTrue() && !underWay:
		return s, false, nil
	}
	s.Record.Phase, s.V2Ready.Value = Aborted, "true"
	return s, true, nil
}

var (
	errLocked           = errors.New("CALICO IS LOCKED (" + datastore.ReadyKeyV2 + " is not true)")
	errNoSource         = errors.New("etcd's v2 API holds no Calico 2 cluster")
	errCompletedEarlier = errors.New("the v3 datastore is not ready, but it has been or may have been in service, so the v2 data is stale; " +
		"unlock v3 by the means that locked it, or delete " + RecordKey + " if the cluster was restored to v2")
)

func checkSource(s State) error {
	version, err := calico.ParseVersion(s.V2Version)
	switch {
	case s.wasCompleted():
		return errCompletedEarlier
	case !s.hasV2():
		return errNoSource
	case err != nil:
		return fmt.Errorf("the cluster's version is unknown, want 2.6.5 or later: %s: %w", datastore.VersionKeyV2, err)
	case version.Before(calico.Version{2, 6, 5}), !version.Before(calico.Version{3}):
		return fmt.Errorf("the cluster's version is %s, want 2.6.5 or later and below 3", s.V2Version)
	}
	return nil
}

func (m *Migration) checkDestination(s State) error {
	if s.V3Keys == 0 || m.IgnoreV3Data {
		return nil
	}
	return fmt.Errorf("etcd already holds v3 data (keys under %s: %d); %s, or set ignore_v3_data to write over it", datastore.PrefixV3, s.V3Keys, clearV3)
}

func lockedError(s State) error {
	switch {
	case s.Record.Phase == Starting:
		return fmt.Errorf("%w by a start from %s that was interrupted; start or abort the migration to undo that", errLocked, s.Record.Host)
	case s.V3Keys > 0:
		return fmt.Errorf("%w and v3 data exists, so another migration may be under way; abort it to give the cluster back to v2", errLocked)
	}
	return fmt.Errorf("%w; if no calico-upgrade is running, check the migration with unlock set, or abort it", errLocked)
}
