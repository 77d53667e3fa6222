package migration

import (
	"context"
	"fmt"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"saltbridge/saltbridge/calico/datastore"
	"saltbridge/saltbridge/durable"
)

// The keys are outside /calico/, where calico-upgrade would take them for v3 data.
const (
	RecordKey = "/saltbridge/calico-migration/record"
	lockKey   = "/saltbridge/calico-migration/lock"
)

const recordFormat = 1

// Phase is how far the migration has come.
type Phase string

// Starting and Completing are written before the upgrader runs. Found without
// the lock held, they mean that a caller died.
const (
	NotStarted Phase = "not started"
	Starting   Phase = "starting"
	Started    Phase = "started"
	Completing Phase = "completing"
	Completed  Phase = "completed"
	Aborted    Phase = "aborted"
)

// Record is the value of RecordKey.
type Record struct {
	Format int   `json:"format"`
	Phase  Phase `json:"phase"`
	// Attempt, Host and Time tell who wrote the record.
	Attempt string    `json:"attempt,omitempty"`
	Host    string    `json:"host,omitempty"`
	Time    time.Time `json:"time,omitzero"`
	// Backup is the file of v2 keys, on BackupHost.
	Backup     string `json:"backup,omitempty"`
	BackupHost string `json:"backup_host,omitempty"`
	// ReadyIndex is the v2 Ready key's index after a successful start. Any
	// other index means that v2 may have moved on since its data was copied.
	ReadyIndex uint64 `json:"ready_index,omitempty"`
	// InfoRevision is when the ClusterInformation of that start was created.
	// Any other means that the copy has been deleted.
	InfoRevision int64 `json:"info_revision,omitempty"`
}

// State is all the evidence that etcd holds.
type State struct {
	Record Record
	// Holder names whoever has the lock, if anyone does.
	Holder string
	// V3 is nil when there is no ClusterInformation.
	V3     *datastore.Cluster
	V3Keys int64
	// Once v3 is ready, V2Version is not read, and V2Ready only if etcd answers.
	V2Ready   datastore.Entry
	V2Version string
	// Outdated means that etcd was lost while the cluster was being changed.
	Outdated bool

	recordRevision, v3Revision, v3Created int64
}

// V3Ready reports whether v3 is in service, after which no step writes to
// Calico's keys. Only the flag counts: the first upgraded node writes a v3
// version while the datastore is still locked.
func (s State) V3Ready() bool { return s.V3 != nil && s.V3.Ready }

// Migrated is V3Ready, unless the record shows that no whole copy is in v3: a
// Calico 3 node that finds v3 empty marks it as ready.
func (s State) Migrated() bool {
	switch s.Record.Phase {
	case Starting:
		return false
	case Aborted:
		// Whoever has locked v2 again has migrated by hand.
		return s.V3Ready() && s.V2Ready.Key != "" && !s.V2Ready.IsTrue()
	case Started, Completing:
		return s.V3Ready() && s.hasCopy()
	}
	return s.V3Ready()
}

// Locked reports whether Calico 2 is known to be locked, with nothing in its place.
func (s State) Locked() bool { return !s.Migrated() && s.hasV2() && !s.V2Ready.IsTrue() }

func (s State) hasV2() bool { return s.V2Ready.Key != "" || s.V2Version != "" }

// hasCopy reports whether v3 still holds what the recorded start wrote.
func (s State) hasCopy() bool { return s.V3 != nil && s.v3Created == s.Record.InfoRevision }

// Phase is the record's phase, unless the cluster is known to be further.
func (s State) Phase() Phase {
	if s.Migrated() {
		return Completed
	}
	return s.Record.Phase
}

// startHolds reports whether a start succeeded, and its copy is still current.
func (s State) startHolds() bool {
	return (s.Record.Phase == Started || s.Record.Phase == Completing) &&
		s.hasCopy() && !s.V2Ready.IsTrue() && s.V2Ready.ModifiedIndex == s.Record.ReadyIndex
}

// wasCompleted reports whether v3 has been in service, or may have been, even
// though it is locked now.
func (s State) wasCompleted() bool {
	return s.Record.Phase == Completed || s.Record.Phase == Completing && s.v3Revision > s.recordRevision
}

func (m *Migration) read(ctx context.Context) (State, error) {
	state, err := m.readV3(ctx)
	if err != nil {
		return State{}, err
	}
	if state.V3Ready() {
		// A v3 cluster's etcd need not serve v2.
		ctx, cancel := context.WithTimeout(ctx, courtesyTimeout)
		defer cancel()
		state.V2Ready, _ = m.v2.Get(ctx, datastore.ReadyKeyV2)
		return state, nil
	}
	if state.V2Ready, err = m.v2.Get(ctx, datastore.ReadyKeyV2); err != nil {
		return State{}, err
	}
	version, err := m.v2.Get(ctx, datastore.VersionKeyV2)
	state.V2Version = version.Value
	return state, err
}

func (m *Migration) readV3(ctx context.Context) (State, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	response, err := m.v3.Txn(ctx).Then(
		clientv3.OpGet(RecordKey),
		clientv3.OpGet(lockKey),
		clientv3.OpGet(datastore.ClusterInfoKey),
		clientv3.OpGet(datastore.PrefixV3, clientv3.WithPrefix(), clientv3.WithCountOnly()),
	).Commit()
	if err != nil {
		return State{}, m.config.ErrorV3(err)
	}
	answers := response.Responses
	state := State{Record: Record{Phase: NotStarted}, V3Keys: answers[3].GetResponseRange().Count}
	for _, pair := range answers[1].GetResponseRange().Kvs {
		state.Holder = fmt.Sprintf("%.200q", pair.Value)
	}
	for _, pair := range answers[2].GetResponseRange().Kvs {
		cluster, err := datastore.ParseClusterInformation(pair.Value)
		if err != nil {
			return State{}, err
		}
		state.V3, state.v3Revision, state.v3Created = &cluster, pair.ModRevision, pair.CreateRevision
	}
	for _, pair := range answers[0].GetResponseRange().Kvs {
		state.recordRevision = pair.ModRevision
		if state.Record, err = parseRecord(pair.Value); err != nil {
			return State{}, fmt.Errorf("%w %s: %w", ErrBadRecord, RecordKey, err)
		}
	}
	return state, nil
}

func parseRecord(text []byte) (Record, error) {
	var record Record
	if err := durable.DecodeJSON("its JSON", text, recordFormat, &record); err != nil {
		return Record{}, err
	}
	if record.Format != recordFormat || !slices.Contains([]Phase{Starting, Started, Completing, Completed, Aborted}, record.Phase) {
		return Record{}, fmt.Errorf("format %d has no phase %.40q", record.Format, record.Phase)
	}
	return record, nil
}
