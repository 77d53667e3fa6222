package node

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"saltbridge/saltbridge/kube"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
)

// ErrUndrainable says that a node has pods which the drain may not remove.
var ErrUndrainable = errors.New("it has pods that may not be evicted")

// DrainOptions are the switches of kubectl drain. The zero value is the safest.
// A job stores them under the tags' names.
type DrainOptions struct {
	Force              bool   `json:"Force"`
	IgnoreDaemonSets   bool   `json:"IgnoreDaemonSets"`
	DeleteEmptyDirData bool   `json:"DeleteEmptyDirData"`
	DisableEviction    bool   `json:"DisableEviction"`
	PodSelector        string `json:"PodSelector"`
	// GracePeriod replaces each pod's own, unless it is nil.
	GracePeriod *time.Duration `json:"GracePeriod"`
	// SkipWaitForDelete, unless zero, gives up on a pod this long after its
	// grace period has run out.
	SkipWaitForDelete time.Duration `json:"SkipWaitForDelete"`
}

// DrainSurvey sorts a node's pods, named "namespace/name".
type DrainSurvey struct {
	Evict []string
	// Terminating pods are on their way out already, and are only waited for.
	Terminating []string
	// Staying gives the reason for each pod that is left on the node.
	Staying map[string]string

	evicted []*corev1.Pod
}

// verdict is what a drain does with a pod: it removes it, unless one is set.
type verdict struct {
	stays   string
	refusal string
}

// The reasons for a pod to stay that are not routine.
const (
	staysOverdue  = "it is past its grace period and may still run"
	staysTolerant = "it arrived during the drain and tolerates the cordon"
)

// DeservesWarning tells the reasons for staying that an operator does not expect.
func DeservesWarning(reason string) bool { return reason == staysOverdue || reason == staysTolerant }

// judge follows the rules of kubectl drain, except that a pod which is already
// terminating needs no permission.
func (o DrainOptions) judge(pod *corev1.Pod, orphaned bool) verdict {
	_, static := pod.Annotations[corev1.MirrorPodAnnotationKey]
	ofDaemonSet := daemonSetOf(pod) != "" && !hasFinished(pod)
	switch {
	case static:
		return verdict{stays: "it is a static pod"}
	case ofDaemonSet && !orphaned && o.IgnoreDaemonSets:
		return verdict{stays: "it belongs to a DaemonSet"}
	case pod.DeletionTimestamp != nil && o.SkipWaitForDelete > 0 && !time.Now().Before(o.givesUpAt(pod)):
		return verdict{stays: staysOverdue}
	case pod.DeletionTimestamp != nil, hasFinished(pod):
		return verdict{}
	case ofDaemonSet && !orphaned:
		return verdict{refusal: "pods of a DaemonSet (ignore_daemonsets leaves them)"}
	case !o.Force && (orphaned || metav1.GetControllerOf(pod) == nil):
		return verdict{refusal: "pods that no controller would replace (force evicts them)"}
	case !o.DeleteEmptyDirData && slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.EmptyDir != nil }):
		return verdict{refusal: "pods with emptyDir data (delete_emptydir_data evicts them)"}
	}
	return verdict{}
}

// needsEviction is false for a pod that is terminating as fast as is asked.
func (o DrainOptions) needsEviction(pod *corev1.Pod) bool {
	asked, given := o.graceSeconds(), pod.DeletionGracePeriodSeconds
	return pod.DeletionTimestamp == nil || asked != nil && given != nil && *asked < *given
}

func (o DrainOptions) graceSeconds() *int64 {
	if o.GracePeriod == nil {
		return nil
	}
	return new(int64(math.Ceil(o.GracePeriod.Seconds())))
}

func (o DrainOptions) givesUpAt(pod *corev1.Pod) time.Time {
	return pod.DeletionTimestamp.Add(o.SkipWaitForDelete)
}

func (o DrainOptions) podsOn(node string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node).String(), LabelSelector: o.PodSelector}
}

func hasFinished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func daemonSetOf(pod *corev1.Pod) string {
	owner := metav1.GetControllerOf(pod)
	if owner != nil && owner.Kind == "DaemonSet" && slices.Contains([]string{"apps/v1", "extensions/v1beta1"}, owner.APIVersion) {
		return owner.Name
	}
	return ""
}

func toleratesCordon(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
		return (t.Key == "" || t.Key == corev1.TaintNodeUnschedulable) && t.Value == "" &&
			(t.Effect == "" || t.Effect == corev1.TaintEffectNoSchedule)
	})
}

// isOrphaned reports whether the pod's DaemonSet is gone. A kubelet's
// credentials may not look, and then the pod's word is taken.
func isOrphaned(ctx context.Context, c *kube.Client, pod *corev1.Pod) (bool, error) {
	name := daemonSetOf(pod)
	if name == "" {
		return false, nil
	}
	err := c.Retry(ctx, func() error {
		_, err := c.API.DaemonSets(pod.Namespace).Get(ctx, name, metav1.GetOptions{})
		return err
	})
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return apierrors.IsNotFound(err), nil
	}
	return false, err
}

// refusals lists pods by the cause for which they may not be evicted.
type refusals map[string][]string

func (r refusals) err() error {
	if len(r) == 0 {
		return nil
	}
	var groups []string
	for _, cause := range slices.Sorted(maps.Keys(r)) {
		groups = append(groups, cause+": "+strings.Join(r[cause], ", "))
	}
	return fmt.Errorf("%w: %s", ErrUndrainable, strings.Join(groups, "; "))
}

// SurveyDrain says what a drain would do, and changes nothing.
func SurveyDrain(ctx context.Context, c *kube.Client, node string, options DrainOptions) (survey DrainSurvey, err error) {
	err = kube.Await(ctx, c, c.API.Pods(metav1.NamespaceAll), options.podsOn(node), func(pods []*corev1.Pod) (done bool, err error) {
		var refused refusals
		if survey, refused, err = options.sort(ctx, c, pods, orphanage{}); err != nil {
			return false, err
		}
		return true, refused.err()
	})
	if err != nil {
		return survey, fmt.Errorf("cannot drain node %s: %w", node, err)
	}
	return survey, nil
}

// orphanage remembers for each DaemonSet, by namespace and name, whether it is gone.
type orphanage map[[2]string]bool

func (o DrainOptions) sort(ctx context.Context, c *kube.Client, pods []*corev1.Pod, orphans orphanage) (DrainSurvey, refusals, error) {
	survey, refused := DrainSurvey{Staying: map[string]string{}}, refusals{}
	for _, pod := range pods {
		daemonSet := [2]string{pod.Namespace, daemonSetOf(pod)}
		if _, known := orphans[daemonSet]; !known {
			orphaned, err := isOrphaned(ctx, c, pod)
			if err != nil {
				return survey, nil, err
			}
			orphans[daemonSet] = orphaned
		}
		switch verdict := o.judge(pod, orphans[daemonSet]); {
		case verdict.refusal != "":
			refused[verdict.refusal] = append(refused[verdict.refusal], kube.KeyOf(pod))
		case verdict.stays != "":
			survey.Staying[kube.KeyOf(pod)] = verdict.stays
		case !o.needsEviction(pod):
			survey.Terminating = append(survey.Terminating, kube.KeyOf(pod))
		default:
			survey.Evict, survey.evicted = append(survey.Evict, kube.KeyOf(pod)), append(survey.evicted, pod)
		}
	}
	return survey, refused, nil
}
