package podonce

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"saltbridge/saltbridge/durable"
	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/kube/pod"
	"saltbridge/saltbridge/wait"
)

const (
	recordLabel = "saltbridge.once"
	recordEntry = "record.json"
	// pollInterval is how often a record is read while its run is awaited.
	pollInterval = 500 * time.Millisecond
)

// ErrRunning says that a record cannot be forgotten yet.
var ErrRunning = errors.New("its pod is running")

// Store keeps the record of one name as a ConfigMap in the pod's namespace.
type Store struct {
	Client          *kube.Client
	Namespace, Name string
	// Progress hears what is being waited for.
	Progress func(string)
}

// objectName has a hash, since two names can have one slug.
func (s Store) objectName() string {
	hash := sha256.Sum256([]byte(s.Name))
	return fmt.Sprintf("saltbridge-once-%s-%x", pod.Slug(s.Name), hash[:5])
}

func (s Store) String() string { return "ConfigMap " + s.Namespace + "/" + s.objectName() }

// Read returns an empty record if there is none.
func (s Store) Read(ctx context.Context) (*Record, error) {
	object, err := kube.Fetch(ctx, s.Client, func() (*corev1.ConfigMap, error) {
		return s.Client.API.ConfigMaps(s.Namespace).Get(ctx, s.objectName(), metav1.GetOptions{})
	})
	switch {
	case apierrors.IsNotFound(err):
		return &Record{Name: s.Name, Namespace: s.Namespace}, nil
	case err != nil:
		return nil, fmt.Errorf("cannot tell whether this pod has run before: %w", withRemedy(err))
	}
	return decode(object)
}

func decode(object *corev1.ConfigMap) (*Record, error) {
	record := &Record{Namespace: object.Namespace, version: object.ResourceVersion}
	err := json.Unmarshal([]byte(object.Data[recordEntry]), record)
	what := fmt.Sprintf("the once record in ConfigMap %s/%s", object.Namespace, object.Name)
	if err := durable.CheckFormat(what, record.Format, recordFormat); err != nil {
		return nil, err
	}
	if err != nil || record.Format < 1 || record.Running != nil && len(record.Running.Run.Containers) == 0 {
		return nil, fmt.Errorf("%s is damaged; restore it, or delete it to let the pod run again", what)
	}
	return record, nil
}

func withRemedy(err error) error {
	if apierrors.IsForbidden(err) && !pod.RefusalMayPass(err) {
		return fmt.Errorf("%w; once keeps its record in the cluster, so grant that right, or set once_scope to node", err)
	}
	return err
}

// update applies change to the newest record, as often as another host gets in
// between, and stores the record if change returns true. The answer to a write
// can be lost, so change must recognize its own work.
func (s Store) update(ctx context.Context, change func(*Record) (bool, error)) error {
	for {
		record, err := s.Read(ctx)
		if err != nil {
			return err
		}
		if changed, err := change(record); !changed || err != nil {
			return err
		}
		switch err := s.write(ctx, record); {
		case err == nil:
			return nil
		case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err):
		case apierrors.IsNotFound(err) && record.version != "":
		case !s.pauseIfPassing(ctx, err):
			return fmt.Errorf("cannot write the once record in %s: %w", s, withRemedy(err))
		}
	}
}

// pauseIfPassing pauses after a refusal that may pass, and reports whether to try again.
func (s Store) pauseIfPassing(ctx context.Context, err error) bool {
	if !pod.RefusalMayPass(err) {
		return false
	}
	s.Progress("waiting to write the once record: " + err.Error())
	return wait.Pause(ctx, pollInterval)
}

func (s Store) write(ctx context.Context, record *Record) error {
	record.Format = recordFormat
	text, err := json.MarshalIndent(record, "", "  ")
	if err != nil {
		return err
	}
	object := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{
			Name: s.objectName(), ResourceVersion: record.version, Labels: map[string]string{recordLabel: "record"},
		},
		Data: map[string]string{recordEntry: string(text)},
	}
	configMaps := s.Client.API.ConfigMaps(s.Namespace)
	return s.Client.Retry(ctx, func() (err error) {
		if record.version == "" {
			_, err = configMaps.Create(ctx, object, metav1.CreateOptions{})
		} else {
			_, err = configMaps.Update(ctx, object, metav1.UpdateOptions{})
		}
		return err
	})
}

// Forget drops the last success. The record stays, so that no host brings back
// a success that it remembers on its own.
func (s Store) Forget(ctx context.Context) error {
	return s.update(ctx, func(record *Record) (bool, error) {
		if err := record.CheckIdle(); err != nil || record.Success == nil {
			return false, err
		}
		record.Success, record.Authoritative = nil, true
		return true, nil
	})
}

// CheckIdle returns ErrRunning while a run is in progress.
func (r *Record) CheckIdle() error {
	if r.Running == nil {
		return nil
	}
	return fmt.Errorf("%w, as %s for %s on %s; wait for its end, or apply its state, which finishes a run whose host is gone",
		ErrRunning, r.Running.Run, r.Running.Job, r.Running.Host)
}

// List returns the records of a namespace, or of all if it is empty, and an
// error for each record that cannot be read.
func List(ctx context.Context, client *kube.Client, namespace string) (records []*Record, unreadable []error, err error) {
	list, err := kube.Fetch(ctx, client, func() (*corev1.ConfigMapList, error) {
		return client.API.ConfigMaps(namespace).List(ctx, metav1.ListOptions{LabelSelector: recordLabel + "=record"})
	})
	if err != nil {
		return nil, nil, fmt.Errorf("cannot list the cluster's once records: %w", err)
	}
	for i := range list.Items {
		if record, err := decode(&list.Items[i]); err != nil {
			unreadable = append(unreadable, err)
		} else {
			records = append(records, record)
		}
	}
	return records, unreadable, nil
}

// Identity tells a cluster from one that was rebuilt at the same address.
type Identity struct {
	UID     string
	Created time.Time
}

// Identify reads the namespace kube-system, which lasts as long as its cluster.
func Identify(ctx context.Context, client *kube.Client) (Identity, error) {
	var namespace *corev1.Namespace
	// A new API server answers for a moment before it has made the namespace.
	err := wait.Every(pollInterval).Retry(ctx, apierrors.IsNotFound, func() error {
		return client.Retry(ctx, func() (err error) {
			namespace, err = client.API.Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
			return err
		})
	})
	if err != nil {
		return Identity{}, fmt.Errorf("cannot tell which cluster this is, for which once must get the namespace kube-system: %w", err)
	}
	return Identity{UID: string(namespace.UID), Created: namespace.CreationTimestamp.Time}, nil
}
