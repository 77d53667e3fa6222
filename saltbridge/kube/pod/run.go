// Package pod builds the manifest of a pod that runs to completion, sees it
// through admission, the scheduler and the kubelet, and removes it.
package pod

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"saltbridge/saltbridge/container"
)

// Run is one run of a pod: all that is needed to find it again, and no secret.
type Run struct {
	Namespace string `json:"namespace"`
	// Name is that of the pod, and of its pull secret.
	Name     string `json:"name"`
	Instance string `json:"instance"`
	// ID tells the run from all others, in hexadecimal.
	ID string `json:"id"`
	// Containers must all finish, and the first is the main one.
	Containers []string `json:"containers"`
	// Sidecars are the manifest's other containers, which need not finish. Those
	// that the cluster injects are in neither list.
	Sidecars   []string `json:"sidecars,omitempty"`
	PullSecret bool     `json:"pull_secret,omitempty"`
	// InputSecret says that a Secret holds variables or standard input.
	InputSecret bool       `json:"input_secret,omitempty"`
	Stdin       StdinState `json:"stdin,omitempty"`
	// Unstarted is true while it is certain that no container has run or will:
	// the pod was not asked for yet, or was refused.
	Unstarted bool `json:"unstarted,omitempty"`
}

// NewID returns the ID of a new run.
func NewID() string {
	var id [8]byte
	rand.Read(id[:])
	return hex.EncodeToString(id[:])
}

// Stamp completes the run, and marks the manifest as the run's. The name
// follows from the ID, so the API server itself refuses to start a run twice.
// The containers in waitFor must finish, as the first one must.
func (r *Run) Stamp(pod *corev1.Pod, label, job string, waitFor []string) error {
	r.Name, r.Unstarted = Slug(cmp.Or(pod.Name, pod.GenerateName, label))+"-"+r.ID, true
	for i, each := range pod.Spec.Containers {
		if i == 0 || slices.Contains(waitFor, each.Name) {
			r.Containers = append(r.Containers, each.Name)
		} else {
			r.Sidecars = append(r.Sidecars, each.Name)
		}
	}
	for _, name := range waitFor {
		if !slices.Contains(r.Containers, name) {
			return fmt.Errorf("cannot wait for %q: it is not in the override's spec.containers", name)
		}
	}
	pod.Namespace, pod.Name, pod.GenerateName = r.Namespace, r.Name, ""
	pod.Labels = labels.Merge(labels.Merge(pod.Labels, r.labels()), labels.Set{container.JobLabel: strings.Trim(job, "._-")})
	return nil
}

// LimitLifetime has the kubelet stop the pod a little after the timeout, in
// case the daemon never comes back to do so.
func LimitLifetime(pod *corev1.Pod, timeout time.Duration) {
	if pod.Spec.ActiveDeadlineSeconds == nil {
		pod.Spec.ActiveDeadlineSeconds = new(60 * int64(math.Ceil(timeout.Minutes())+1))
	}
}

func (r Run) String() string { return r.Namespace + "/" + r.Name }

func (r *Run) labels() labels.Set {
	return labels.Set{container.InstanceLabel: r.Instance, container.RunLabel: r.ID}
}

// match leaves out a debugging copy of the pod, which may carry its labels.
func (r *Run) match() metav1.ListOptions {
	return metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector("metadata.name", r.Name).String(),
		LabelSelector: r.labels().String(),
	}
}
