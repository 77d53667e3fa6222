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

// ranJobs maps Jobs to the digests of their manifests. In an update, an empty one forgets its Job.
type ranJobs map[string]digest.Digest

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

// hasExpired is true of a Job that has run as it is wanted, and is gone.
func (s *step) hasExpired() bool {
	return s.ranAs != "" && s.ranAs == s.expiringDigest() && (s.live == nil || isLeaving(s.live))
}

// outdatedRuns forgets the Jobs that are about to run anew, and may fail.
func (p *Plan) outdatedRuns() ranJobs {
	outdated := ranJobs{}
	for _, step := range p.steps {
		if step.ranAs != "" && step.change.Action == Created {
			outdated[step.String()], step.ranAs = "", ""
		}
	}
	return outdated
}

// unrecordedRuns has the Jobs that have completed. One that is not awaited counts once it exists.
func (p *Plan) unrecordedRuns() ranJobs {
	runs := ranJobs{}
	for _, step := range p.steps {
		wanted := step.expiringDigest()
		if wanted == "" || wanted == step.ranAs || step.live == nil {
			continue
		}
		if ready.HasCompleted(step.live) || !p.awaits(step) {
			runs[step.String()] = wanted
		}
	}
	return runs
}

// rememberRuns also follows a wait that has failed for another object.
func (r *run) rememberRuns(ctx context.Context) error {
	ctx, cancel := wait.Outlast(ctx, rememberTimeout)
	defer cancel()
	return r.set.updateInventory(ctx, nil, nil, r.unrecordedRuns())
}
