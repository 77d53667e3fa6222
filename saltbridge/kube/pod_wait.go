package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
)

// The ways in which a pod ends without an exit code of its main container.
var (
	ErrPodGone       = errors.New("it was deleted before its outcome was read")
	ErrPodStopped    = errors.New("the cluster stopped it")
	ErrImagePull     = errors.New("cannot pull the image")
	ErrOtherFailed   = errors.New("failed")
	ErrCannotExecute = errors.New("cannot start")
)

var pullFailures = []string{"ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "RegistryUnavailable", "SignatureValidationFailed"}

// PodState is the last that was seen of a run.
type PodState struct {
	Node string `json:"node"`
	// ImageID is the runtime's name for the image of the main container.
	ImageID string `json:"image_id"`
	// ExitCode is nil until the main container has ended by itself.
	ExitCode  *int `json:"exit_code"`
	OOMKilled bool `json:"oom_killed"`
	// Witness is the container whose log explains the outcome; it is empty if
	// none has run.
	Witness string `json:"witness"`
	// Awaited says what is still to happen; it is empty when all have finished.
	Awaited string `json:"-"`
}

// AwaitPod returns when the run's containers have finished, or as soon as they
// cannot all succeed. The main container's exit code is judged by accept.
func (c *Client) AwaitPod(ctx context.Context, run PodRun, accept func(exitCode int) bool, progress func(PodState)) (PodState, error) {
	var state PodState
	err := await(ctx, c, c.API.CoreV1().Pods(run.Namespace), run.match(), func(pods []*corev1.Pod) (bool, error) {
		if len(pods) == 0 {
			return false, fmt.Errorf("%w, or a crash kept it from being created", ErrPodGone)
		}
		var err error
		before := state.Awaited
		state, err = run.judge(pods[0])
		if err != nil || state.Awaited == "" || state.ExitCode != nil && !accept(*state.ExitCode) {
			return true, err
		}
		if state.Awaited != before {
			progress(state)
		}
		return false, nil
	})
	return state, err
}

func containerStatuses(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
}

func (r PodRun) judge(pod *corev1.Pod) (PodState, error) {
	state := PodState{Node: pod.Spec.NodeName}
	var failure error
	finished := 0
	for _, status := range containerStatuses(pod) {
		isMain, ended := status.Name == r.Containers[0], status.State.Terminated
		counts := slices.Contains(r.Containers, status.Name)
		if failure == nil && (ended != nil || status.State.Running != nil) && (isMain || runsBeforeMain(pod, status.Name)) {
			state.Witness = status.Name
		}
		if isMain {
			state.ImageID = status.ImageID
		}
		if counts && ended != nil {
			finished++
		}
		switch waiting := status.State.Waiting; {
		case failure != nil:
		case waiting != nil && slices.Contains(pullFailures, waiting.Reason):
			state.Witness = ""
			failure = fmt.Errorf("%w %s: %s: %s", ErrImagePull, status.Image, waiting.Reason, waiting.Message)
		case ended == nil, !counts && !runsBeforeMain(pod, status.Name):
		case ended.Reason == "StartError", ended.Reason == "ContainerCannotRun":
			state.Witness, failure = "", startFailure(pod, status.Name, ended.Message)
		case isMain:
			state.ExitCode, state.OOMKilled = new(int(ended.ExitCode)), ended.Reason == "OOMKilled"
		case ended.ExitCode != 0:
			state.Witness = status.Name
			failure = fmt.Errorf("the %s %w with exit code %d (%s)", describeContainer(pod, status.Name), ErrOtherFailed, ended.ExitCode, ended.Reason)
		}
	}
	// A container that is told to stop may well exit with 0, with its work undone.
	if stopped := stoppedBy(pod); stopped != nil {
		state.ExitCode = nil
		return state, stopped
	}
	if failure == nil && finished < len(r.Containers) {
		state.Awaited = whyUnfinished(pod)
		if hasFinished(pod) {
			failure = fmt.Errorf("%w: it is in the phase %s", ErrPodStopped, pod.Status.Phase)
		}
	}
	return state, failure
}

func stoppedBy(pod *corev1.Pod) error {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.DisruptionTarget && condition.Status == corev1.ConditionTrue && (pod.DeletionTimestamp != nil || hasFinished(pod)) {
			return fmt.Errorf("%w: %s: %s", ErrPodStopped, condition.Reason, condition.Message)
		}
	}
	switch {
	case pod.Status.Phase == corev1.PodFailed && pod.Status.Reason != "":
		return fmt.Errorf("%w: %s: %s", ErrPodStopped, pod.Status.Reason, pod.Status.Message)
	case pod.DeletionTimestamp != nil:
		return ErrPodGone
	}
	return nil
}

func initContainer(pod *corev1.Pod, name string) *corev1.Container {
	if i := slices.IndexFunc(pod.Spec.InitContainers, func(c corev1.Container) bool { return c.Name == name }); i >= 0 {
		return &pod.Spec.InitContainers[i]
	}
	return nil
}

// runsBeforeMain tells an init container from a sidecar, which is restarted.
func runsBeforeMain(pod *corev1.Pod, name string) bool {
	init := initContainer(pod, name)
	return init != nil && (init.RestartPolicy == nil || *init.RestartPolicy != corev1.ContainerRestartPolicyAlways)
}

func describeContainer(pod *corev1.Pod, name string) string {
	if initContainer(pod, name) != nil {
		return "init container " + name
	}
	return "container " + name
}

func startFailure(pod *corev1.Pod, name, message string) error {
	init := initContainer(pod, name)
	if init != nil && strings.HasPrefix(name, toolPrefix) && strings.Contains(message, `"`+copyProgram+`": executable file not found`) {
		message = fmt.Sprintf("its image %s has no %s, which a tool's source needs; give the tool a command, or another image", init.Image, copyProgram)
	}
	return fmt.Errorf("the %s %w: %s", describeContainer(pod, name), ErrCannotExecute, message)
}

func whyUnfinished(pod *corev1.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			return fmt.Sprintf("it is pending: %s: %s", condition.Reason, condition.Message)
		}
	}
	var reasons []string
	for _, status := range containerStatuses(pod) {
		switch waiting := status.State.Waiting; {
		case status.State.Running != nil:
			reasons = append(reasons, fmt.Sprintf("the %s is running", describeContainer(pod, status.Name)))
		case waiting != nil && waiting.Reason != "PodInitializing":
			reasons = append(reasons, strings.TrimSuffix(fmt.Sprintf("the %s is pending: %s: %s", describeContainer(pod, status.Name), waiting.Reason, waiting.Message), ": "))
		}
	}
	switch {
	case len(reasons) > 0:
		return strings.Join(reasons, ", ")
	case pod.Spec.NodeName == "":
		return "it is pending: no scheduler has placed it"
	}
	return fmt.Sprintf("it is pending: the kubelet of node %s has not started it", pod.Spec.NodeName)
}

// LastPodWarning returns the newest warning about the pod, if one can be read.
// Only events tell why a volume or a network could not be set up.
func (c *Client) LastPodWarning(ctx context.Context, run PodRun) string {
	about := fields.Set{"involvedObject.kind": "Pod", "involvedObject.name": run.Name, "type": corev1.EventTypeWarning}
	events, err := c.API.CoreV1().Events(run.Namespace).List(ctx, metav1.ListOptions{FieldSelector: about.String()})
	if err != nil || len(events.Items) == 0 {
		return ""
	}
	last := slices.MaxFunc(events.Items, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	return last.Reason + ": " + last.Message
}
