// Package health inspects Calico on this node.
package health

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"saltbridge/saltbridge/calico"
	"saltbridge/saltbridge/calico/datastore"
	"saltbridge/saltbridge/check"
)

// The checks.
const (
	BGP       = "bgp"
	Felix     = "felix"
	Datastore = "datastore"
	System    = "system"
	Client    = "client"
)

// Names lists them in the order of reports.
var Names = []string{BGP, Felix, Datastore, System, Client}

// Node says where things are and what is expected of them.
type Node struct {
	// Root is "/", except in tests.
	Root        string
	Datastore   datastore.Search
	BirdSocket  string
	Bird6Socket string
	FelixURL    string
	Calicoctl   string

	// MinPeers is zero for half of each address family's peers.
	MinPeers  int
	Version   string
	MinKernel string
	Modules   []string
}

// roundTimeout bounds one look at everything, so that a component that hangs
// is asked again.
const roundTimeout = 20 * time.Second

// round is one look at the node. Its checks run at once and share what they learn.
type round struct {
	Node
	config  func() (*datastore.Config, error)
	cluster func() (datastore.Cluster, error)
	felix   func() *felixProcess
	hasMesh func() bool
}

// Checks returns the named checks for one look. One that does not apply to this
// node is skipped, unless it is required: then it fails.
func (n Node) Checks(ctx context.Context, names, required []string) []check.Check {
	r := &round{Node: n, config: sync.OnceValues(n.Datastore.Load)}
	r.felix = sync.OnceValue(func() *felixProcess { return findFelix(n.Root) })
	r.cluster = sync.OnceValues(func() (datastore.Cluster, error) {
		config, err := r.config()
		if err != nil {
			return datastore.Cluster{}, err
		}
		ctx, cancel := context.WithTimeout(ctx, roundTimeout)
		defer cancel()
		cluster, err := config.Read(ctx)
		if config.WrongGuess(err) {
			err = fmt.Errorf("%w, and the daemon's kubeconfig leads to none: %w", datastore.ErrNotConfigured, err)
		}
		return cluster, err
	})
	r.hasMesh = func() bool {
		config, configErr := r.config()
		cluster, err := r.cluster()
		ctx, cancel := context.WithTimeout(ctx, roundTimeout)
		defer cancel()
		return configErr == nil && err == nil && config.HasMesh(ctx, cluster.Datastore)
	}
	withDatastore := slices.Contains(names, Datastore)
	probes := map[string]func(context.Context) check.Finding{
		BGP:       func(ctx context.Context) check.Finding { return r.checkBGP(ctx, withDatastore) },
		Felix:     r.checkFelix,
		Datastore: r.checkDatastore,
		System:    func(context.Context) check.Finding { return r.checkSystem(withDatastore) },
		Client:    r.checkClient,
	}
	checks := make([]check.Check, len(names))
	for i, name := range names {
		checks[i] = check.Check{Name: name, Required: slices.Contains(required, name), Timeout: roundTimeout, Look: probes[name]}
	}
	return checks
}

func (r *round) checkDatastore(context.Context) check.Finding {
	cluster, err := r.cluster()
	switch {
	case errors.Is(err, datastore.ErrNotConfigured):
		return check.Skip("%v", err)
	case err != nil:
		return check.Fail("%v", err)
	}
	version := cmp.Or(cluster.Version, "unknown")
	switch {
	case !cluster.Ready:
		return check.Fail("the %s datastore is locked (version %s)", cluster.Datastore, version).WithFacts(cluster)
	case r.Version != "" && !inSeries(cluster.Version, r.Version):
		return check.Fail("the cluster's version is %s, want %s", version, r.Version).WithFacts(cluster)
	}
	return check.Pass("the %s datastore is unlocked (version %s)", cluster.Datastore, version).WithFacts(cluster)
}

func inSeries(version, series string) bool {
	have, haveErr := calico.ParseVersion(version)
	want, wantErr := calico.ParseVersion(series)
	return haveErr == nil && wantErr == nil && have.In(want)
}
