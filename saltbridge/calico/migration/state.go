package migration

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"saltbridge/saltbridge/calico/datastore"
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
}

// State is all the evidence that etcd holds.
type State struct {
	Record Record
	// Holder names whoever has the lock, if anyone does.
	Holder string
	// V3 is nil when there is no ClusterInformation.
	V3     *datastore.Cluster
	V3Keys int64
	// V2Ready and V2Version are not read once v3 is ready.
	V2Ready   datastore.Entry
	V2Version string

	recordRevision, v3Revision int64
}

// Done reports whether the cluster runs on v3. Only the flag counts: the
// first upgraded node writes a v3 version while the datastore is still locked.
func (s State) Done() bool { return s.V3 != nil && s.V3.Ready }

// Phase is the record's phase, unless the cluster is known to be further.
func (s State) Phase() Phase {
	if s.Done() {
		return Completed
	}
	return s.Record.Phase
}

// startHolds reports whether a start succeeded, and its copy is still current.
func (s State) startHolds() bool {
	return (s.Record.Phase == Started || s.Record.Phase == Completing) &&
		s.V3 != nil && !s.V2Ready.IsTrue() && s.V2Ready.ModifiedIndex == s.Record.ReadyIndex
}

// wasCompleted reports whether v3 has been in service, or may have been, even
// though it is locked now.
func (s State) wasCompleted() bool {
	return s.Record.Phase == Completed || s.Record.Phase == Completing && s.v3Revision > s.recordRevision
}

func (m *Migration) read(ctx context.Context) (State, error) {
	state, err := m.readV3(ctx)
	if err != nil || state.Done() {
		return state, err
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
		state.V3, state.v3Revision = &cluster, pair.ModRevision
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
	var header struct{ Format int }
	if err := json.Unmarshal(text, &header); err != nil {
		return Record{}, err
	}
	if header.Format > recordFormat {
		return Record{}, fmt.Errorf("it has format %d, and this saltbridge knows only %d; upgrade saltbridge", header.Format, recordFormat)
	}
	var record Record
	if err := json.Unmarshal(text, &record); err != nil {
		return Record{}, err
	}
	if record.Format != recordFormat || !slices.Contains([]Phase{Starting, Started, Completing, Completed, Aborted}, record.Phase) {
		return Record{}, fmt.Errorf("format %d has no phase %.40q", record.Format, record.Phase)
	}
	return record, nil
}
