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
)

// The checks.
const (
	BGP       = "bgp"
	Felix     = "felix"
	Datastore = "datastore"
	System    = "system"
	Client    = "client"
)

// Checks lists them in the order of reports.
var Checks = []string{BGP, Felix, Datastore, System, Client}

// Verdict is the outcome of a check.
type Verdict string

// The verdicts.
const (
	Passed  Verdict = "passed"
	Failed  Verdict = "failed"
	Skipped Verdict = "skipped"
)

// Finding is one check's outcome, with its reason and what was seen.
type Finding struct {
	Verdict Verdict `json:"status"`
	Detail  string  `json:"detail"`
	Facts   any     `json:"-"`
	// Warning is trouble elsewhere that a passing check saw.
	Warning string `json:"-"`
}

func found(verdict Verdict, facts any, format string, args ...any) Finding {
	return Finding{Verdict: verdict, Detail: fmt.Sprintf(format, args...), Facts: facts}
}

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

// Inspect makes each of the checks once. One that does not apply to this node
// is skipped, unless it is required: then it fails.
func (n Node) Inspect(ctx context.Context, checks, required []string) Report {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	r := &round{Node: n, config: sync.OnceValues(n.Datastore.Load)}
	r.felix = sync.OnceValue(func() *felixProcess { return findFelix(n.Root) })
	r.cluster = sync.OnceValues(func() (datastore.Cluster, error) {
		config, err := r.config()
		if err != nil {
			return datastore.Cluster{}, err
		}
		cluster, err := config.Read(ctx)
		if config.WrongGuess(err) {
			err = fmt.Errorf("%w, and the daemon's kubeconfig leads to none: %w", datastore.ErrNotConfigured, err)
		}
		return cluster, err
	})
	r.hasMesh = func() bool {
		config, configErr := r.config()
		cluster, err := r.cluster()
		return configErr == nil && err == nil && config.HasMesh(ctx, cluster.Datastore)
	}
	withDatastore := slices.Contains(checks, Datastore)
	probes := map[string]func(context.Context) Finding{
		BGP:       func(ctx context.Context) Finding { return r.checkBGP(ctx, withDatastore) },
		Felix:     r.checkFelix,
		Datastore: r.checkDatastore,
		System:    func(context.Context) Finding { return r.checkSystem(withDatastore) },
		Client:    r.checkClient,
	}
	findings := make([]Finding, len(checks))
	var running sync.WaitGroup
	for i, check := range checks {
		running.Go(func() { findings[i] = probes[check](ctx) })
	}
	running.Wait()
	report := Report{}
	for i, check := range checks {
		if findings[i].Verdict == Skipped && slices.Contains(required, check) {
			findings[i].Verdict = Failed
		}
		report[check] = findings[i]
	}
	return report
}

// Await inspects until the node is healthy or ctx ends, and returns the last
// report that the end did not cut short. It goes on from an earlier report.
func (n Node) Await(ctx context.Context, last Report, checks, required []string, waiting func(Report)) Report {
	calico.Poll(ctx, func() bool {
		waiting(last)
		// What answered once applies to this node, even if it has since died.
		for check, finding := range last {
			if finding.Verdict != Skipped && finding.Facts != nil && !slices.Contains(required, check) {
				required = append(slices.Clip(required), check)
			}
		}
		report := n.Inspect(ctx, checks, required)
		if deadline, ok := ctx.Deadline(); report.Healthy() || ctx.Err() == nil && (!ok || time.Now().Before(deadline)) {
			last = report
		}
		return last.Healthy()
	})
	return last
}

func (r *round) checkDatastore(context.Context) Finding {
	cluster, err := r.cluster()
	switch {
	case errors.Is(err, datastore.ErrNotConfigured):
		return found(Skipped, nil, "%v", err)
	case err != nil:
		return found(Failed, nil, "%v", err)
	}
	version := cmp.Or(cluster.Version, "unknown")
	switch {
	case !cluster.Ready:
		return found(Failed, cluster, "the %s datastore is locked (version %s)", cluster.Datastore, version)
	case r.Version != "" && !inSeries(cluster.Version, r.Version):
		return found(Failed, cluster, "the cluster's version is %s, want %s", version, r.Version)
	}
	return found(Passed, cluster, "the %s datastore is unlocked (version %s)", cluster.Datastore, version)
}

func inSeries(version, series string) bool {
	have, haveErr := calico.ParseVersion(version)
	want, wantErr := calico.ParseVersion(series)
	return haveErr == nil && wantErr == nil && have.In(want)
}
