package apply

import (
	"context"
	"encoding/json"
	"time"

	"github.com/opencontainers/go-digest"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"saltbridge/saltbridge/kube/ready"
	"saltbridge/saltbridge/wait"
)

// A Job with ttlSecondsAfterFinished deletes itself. So that the next call does
// not run it again, the inventory remembers the manifest with which it has run.

type jobRun struct {
	Manifest digest.Digest `json:"manifest"`
	// Completed is false for a Job that nobody has waited for.
	Completed bool `json:"completed"`
}

// jobRuns are keyed as Changes are. In an update, a zero value forgets its Job.
type jobRuns map[string]jobRun

// rememberTimeout is how long a run may still be recorded after the call's deadline.
const rememberTimeout = 5 * time.Second

func (s *step) isJob() bool { return s.ref.GroupKind().String() == "Job.batch" }

// expiringDigest is empty unless the step is a Job that will run and delete itself.
func (s *step) expiringDigest() digest.Digest {
	if !s.isJob() {
		return ""
	}
	ttl, _, _ := unstructured.NestedFieldNoCopy(s.wanted.Object, "spec", "ttlSecondsAfterFinished")
	suspended, _, _ := unstructured.NestedBool(s.wanted.Object, "spec", "suspend")
	text, err := json.Marshal(s.wanted.Object)
	if ttl == nil || suspended || err != nil {
		return ""
	}
	return digest.FromBytes(text)
}

func (p *Plan) recallRuns(runs jobRuns) {
	for _, step := range p.steps {
		if last, isRecorded := runs[step.String()]; isRecorded {
			step.lastRun = last
			step.hasRun = last.Manifest == step.expiringDigest() && (last.Completed || !p.awaits(step))
		}
	}
}

// outdatedRuns forgets the Jobs that are about to run anew, and may fail.
func (p *Plan) outdatedRuns() jobRuns {
	outdated := jobRuns{}
	for _, step := range p.steps {
		if step.lastRun != (jobRun{}) && step.change.Action == Created {
			outdated[step.String()], step.lastRun = jobRun{}, jobRun{}
		}
	}
	return outdated
}

func (p *Plan) unrecordedRuns() jobRuns {
	runs := jobRuns{}
	for _, step := range p.steps {
		isAsWanted := step.live != nil && (step.change.Action == "" || step.applied)
		if !isAsWanted || !step.isJob() {
			continue
		}
		seen := jobRun{Manifest: step.expiringDigest(), Completed: ready.HasCompleted(step.live)}
		if seen.Manifest != "" && seen != step.lastRun && (seen.Completed || !p.awaits(step)) {
			runs[step.String()] = seen
		}
	}
	return runs
}

// RememberRuns records the Jobs that have run. Apply does that itself, however it ends.
func (p *Plan) RememberRuns(ctx context.Context) error {
	ctx, cancel := wait.Outlast(ctx, rememberTimeout)
	defer cancel()
	return p.set.updateInventory(ctx, nil, nil, p.unrecordedRuns())
}
