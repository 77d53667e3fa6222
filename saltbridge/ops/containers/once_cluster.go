package containers

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/kube/podonce"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/kubeapi"
)

// unaskedClusterTime is how long a call that names no cluster waits for the usual one.
const unaskedClusterTime = 5 * time.Second

// ClusterOnceArgs says where to look for the records of pods.
type ClusterOnceArgs struct {
	Namespace string `arg:"namespace" help:"Of the cluster's records, take only those in this namespace."`
	kubeapi.KubeArgs
}

func (a ClusterOnceArgs) namesCluster() bool { return a != ClusterOnceArgs{} }

// clusterRecords are the records of pods that have succeeded or are running.
type clusterRecords struct {
	client     *kube.Client
	records    []*podonce.Record
	unreadable []error
}

// readClusterRecords finds none on a host that has no cluster. An empty name stands for all.
func readClusterRecords(ctx context.Context, f *Family, call *op.Call, args ClusterOnceArgs, name string) (found clusterRecords, err error) {
	found.client, err = f.Cluster.Client(call, args.KubeArgs)
	if !args.namesCluster() {
		if errors.Is(err, kube.ErrNoKubeconfig) || errors.Is(err, fs.ErrNotExist) {
			return found, nil
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, unaskedClusterTime)
		defer cancel()
	}
	if err != nil {
		return found, err
	}
	found.records, found.unreadable, err = podonce.List(ctx, found.client, args.Namespace)
	if apierrors.IsForbidden(err) && args.Namespace == "" {
		found.records, found.unreadable, err = podonce.List(ctx, found.client, found.client.Namespace)
		if err == nil {
			found.unreadable = append(found.unreadable,
				errors.New("of the cluster's records only those in "+found.client.Namespace+" were read, for lack of rights; name another with namespace="))
		}
	}
	if apierrors.IsForbidden(err) && !args.namesCluster() {
		// A worker has only its kubelet's rights, and must still see to its own records.
		found.unreadable, err = []error{err}, nil
	}
	found.records = slices.DeleteFunc(found.records, func(record *podonce.Record) bool {
		return name != "" && record.Name != name || record.Success == nil && record.Running == nil
	})
	return found, kubeapi.Error(err)
}

func clusterRowOf(record *podonce.Record) onceRow {
	row := onceRow{Name: record.Name, Function: "run_pod", Scope: "cluster", Namespace: record.Namespace}
	if success := record.Success; success != nil {
		row.Key, row.Image, row.Job, row.Host, row.Finished = success.Key, success.Image, success.Job, success.Host, success.Finished
	}
	if running := record.Running; running != nil {
		row.Running, row.Host = running.Run.Name, cmp.Or(row.Host, running.Host)
	}
	return row
}

func (c clusterRecords) forget(ctx context.Context, call *op.Call) error {
	for _, record := range c.records {
		store := podonce.Store{
			Client: c.client, Namespace: record.Namespace, Name: record.Name,
			Progress: func(message string) { call.Progressf("%s", message) },
		}
		if err := store.Forget(ctx); err != nil {
			return kubeapi.Error(err)
		}
	}
	return nil
}
