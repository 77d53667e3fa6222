package pod

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/wait"
)

// usualStartTime spares the API server a search of its events for most pods.
const usualStartTime = 2 * time.Second

// watchWarnings reports the newest warning about a pod until ctx ends. Only
// events tell why a volume or a network could not be set up.
func (r *Runner) watchWarnings(ctx context.Context, uid types.UID, report func(string)) {
	if !wait.Pause(ctx, usualStartTime) {
		return
	}
	source := r.Client.API.Events(r.Run.Namespace)
	// The run does not depend on the right to read events.
	_ = kube.Await(ctx, r.Client, source, warningsAbout(uid), func(events []*corev1.Event) (bool, error) {
		report(newestOf(events))
		return false, nil
	})
}

// lastWarning returns the newest warning about a pod, if one can be read.
func (r *Runner) lastWarning(ctx context.Context, uid types.UID) string {
	return newestOf(r.warnings(ctx, uid))
}

// pulledWithoutSecret reports whether the kubelet's last pull lacked a pull
// secret. It goes ahead without one that it cannot read yet, as when the API
// server has not noticed that the pod is on its node.
func pulledWithoutSecret(warnings []*corev1.Event) bool {
	var lacked, failed *corev1.Event
	for _, event := range warnings {
		if event.Reason == "FailedToRetrieveImagePullSecret" {
			lacked = newer(lacked, event)
		} else if strings.HasPrefix(event.Message, "Failed to pull image") {
			failed = newer(failed, event)
		}
	}
	if lacked == nil || failed == nil || failed.FirstTimestamp.Equal(&failed.LastTimestamp) {
		return lacked != nil
	}
	return failed.LastTimestamp.Sub(lacked.LastTimestamp.Time) < withinOneAttempt
}

// withinOneAttempt is half the kubelet's shortest pause between two pulls.
const withinOneAttempt = 5 * time.Second

func newer(known, event *corev1.Event) *corev1.Event {
	if known != nil && !event.LastTimestamp.After(known.LastTimestamp.Time) {
		return known
	}
	return event
}

// warnings returns none if they cannot be read.
func (r *Runner) warnings(ctx context.Context, uid types.UID) []*corev1.Event {
	list, err := r.Client.API.Events(r.Run.Namespace).List(ctx, warningsAbout(uid))
	if err != nil {
		return nil
	}
	var events []*corev1.Event
	for i := range list.Items {
		events = append(events, &list.Items[i])
	}
	return events
}

func warningsAbout(uid types.UID) metav1.ListOptions {
	about := fields.Set{"involvedObject.uid": string(uid), "type": corev1.EventTypeWarning}
	return metav1.ListOptions{FieldSelector: about.String()}
}

func newestOf(events []*corev1.Event) string {
	// The pod's own status has the scheduler's last word, and these only repeat its reason.
	events = slices.DeleteFunc(events, func(event *corev1.Event) bool {
		return event.Reason == "FailedScheduling" || event.Message == "Error: ErrImagePull" || event.Message == "Error: ImagePullBackOff"
	})
	if len(events) == 0 {
		return ""
	}
	last := slices.MaxFunc(events, func(a, b *corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	return last.Reason + ": " + last.Message
}
