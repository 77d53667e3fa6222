// Package podonce lets several hosts agree to run a pod once. They share a
// record in the cluster, which only changes by conditional writes.
package podonce

import (
	"slices"
	"time"

	"saltbridge/saltbridge/kube/pod"
)

const recordFormat = 1

// sharedWatchTime is how long a run that one host's watch asked for also
// answers the watches of the other hosts, which one change fires in turn.
const sharedWatchTime = 10 * time.Minute

// Record is what a cluster knows of the runs under one name. It holds no
// secret, and its digests mean nothing without the key.
type Record struct {
	Format    int    `json:"format"`
	Name      string `json:"name"`
	Namespace string `json:"-"`
	Key       keyRef `json:"key,omitzero"`
	// Success is the last success, unless it was forgotten.
	Success *Outcome `json:"success,omitempty"`
	// Failure is the last run, if that failed.
	Failure *Outcome `json:"failure,omitempty"`
	Running *Claim   `json:"running,omitempty"`
	// Authoritative is set by a run and by Forget. From then on, what hosts
	// remember on their own does not count.
	Authoritative bool `json:"authoritative,omitempty"`

	// version is the ConfigMap's resourceVersion, and empty if there is none.
	version string
}

// Caller is a host's wish to have a pod run once.
type Caller struct {
	// Instance tells the hosts apart.
	Instance string
	// These are for people who read the record. Key is the caller's word for the work.
	Host, Job, Image, Key string
	// Content is the same for runs that count as the same. It may depend on
	// secrets, so only its keyed digest is stored.
	Content string
	// Triggered says that a watch has fired since the host's last run.
	Triggered bool
}

// Origin says which run it is, and who asked for it.
type Origin struct {
	Digest string `json:"digest"`
	Image  string `json:"image"`
	Key    string `json:"once_key,omitempty"`
	Host   string `json:"host"`
	Job    string `json:"job"`
	// Watches lists the instances whose fired watch the run has answered.
	Watches []string `json:"watches,omitempty"`
}

// Claim is a run in progress, with all that another host needs to finish it.
type Claim struct {
	Origin
	Run             pod.Run `json:"run"`
	SuccessRetcodes []int   `json:"success_retcodes"`
	// Heartbeat counts up while some host attends to the run.
	Heartbeat int `json:"heartbeat"`
}

// Outcome is a run that has ended.
type Outcome struct {
	Origin
	// Pod is empty for a success that a host has imported from its own records.
	Pod       string    `json:"pod,omitempty"`
	Succeeded bool      `json:"succeeded"`
	ExitCode  *int      `json:"exit_code,omitempty"`
	Finished  time.Time `json:"finished"`
}

// answers reports whether the run is the one that a caller asks for.
func (o Origin) answers(caller Caller, digest string) bool {
	if o.Digest != digest {
		return false
	}
	return !caller.Triggered || len(o.Watches) > 0 && !slices.Contains(o.Watches, caller.Instance)
}

func (o *Origin) noteWatch(caller Caller) {
	if caller.Triggered {
		o.Watches = append(o.Watches, caller.Instance)
	}
}

// standing returns the success that makes the caller's run needless, or nil.
func (r *Record) standing(caller Caller, digest string, now time.Time) *Outcome {
	switch {
	case r.Running != nil, r.Success == nil, !r.Success.answers(caller, digest):
		return nil
	case caller.Triggered && now.Sub(r.Success.Finished) > sharedWatchTime:
		return nil
	}
	return r.Success
}

// outcomeOf returns how a pod ended, if the record still knows.
func (r *Record) outcomeOf(podName string) *Outcome {
	for _, outcome := range []*Outcome{r.Success, r.Failure} {
		if outcome != nil && outcome.Pod == podName {
			return outcome
		}
	}
	return nil
}

func (r *Record) isRunning(run pod.Run) bool { return r.Running != nil && r.Running.Run.ID == run.ID }

// conclude ends the run in progress. A repeat that fails undoes the success
// that it repeated, so that it is tried again instead of being skipped.
func (r *Record) conclude(succeeded bool, exitCode *int, now time.Time) {
	outcome := &Outcome{
		Origin: r.Running.Origin, Pod: r.Running.Run.Name,
		Succeeded: succeeded, ExitCode: exitCode, Finished: now.UTC().Truncate(time.Second),
	}
	r.Running, r.Authoritative = nil, true
	if succeeded {
		r.Success, r.Failure = outcome, nil
		return
	}
	r.Failure = outcome
	if r.Success != nil && r.Success.Digest == outcome.Digest {
		r.Success = nil
	}
}
