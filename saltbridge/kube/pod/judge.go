package pod

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// The ways in which a pod ends without an exit code of its main container.
var (
	ErrGone          = errors.New("it was deleted before its outcome was read")
	ErrStopped       = errors.New("the cluster stopped it")
	ErrImagePull     = errors.New("cannot pull the image")
	ErrOtherFailed   = errors.New("failed")
	ErrCannotExecute = errors.New("cannot start")
)

// State is the last that was seen of a run.
type State struct {
	Node string `json:"node"`
	// ImageID is the runtime's name for the image of the main container.
	ImageID string `json:"image_id"`
	// ExitCode is nil until the main container has ended by itself.
	ExitCode  *int `json:"exit_code"`
	OOMKilled bool `json:"oom_killed"`
	// Witness is the container whose log explains the outcome; it is empty if
	// none has run.
	Witness string `json:"witness"`
	// LogGaps are the reasons why a part of that log may be missing.
	LogGaps []string `json:"log_gaps,omitempty"`
	// Lingering names the sidecars that still run, once nothing else is awaited.
	Lingering []string `json:"lingering,omitempty"`
	// Awaited says what is still to happen; it is empty when all have finished.
	Awaited string `json:"-"`

	uid     types.UID
	witness corev1.ContainerStatus
	// wasAdmitted says that a kubelet took the pod on, and so may have run it.
	wasAdmitted bool
}

func containerStatuses(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
}

// judge returns an error as soon as the run cannot succeed, unless it is for
// the exit code of the main container.
func (r *Run) judge(pod *corev1.Pod) (State, error) {
	state := State{Node: pod.Spec.NodeName, uid: pod.UID}
	var failure error
	var runningSidecars []string
	finished := 0
	for _, status := range containerStatuses(pod) {
		isMain, ended := status.Name == r.Containers[0], status.State.Terminated
		isSidecar := slices.Contains(r.Sidecars, status.Name)
		counts := isSidecar || slices.Contains(r.Containers, status.Name)
		// A kubelet also gives a rejected pod statuses, of containers that never existed.
		state.wasAdmitted = state.wasAdmitted || ended == nil || status.ContainerID != ""
		if failure == nil && (ended != nil || status.State.Running != nil) && (isMain || runsBeforeMain(pod, status.Name)) {
			state.Witness, state.witness = status.Name, status
		}
		if isMain {
			state.ImageID = status.ImageID
		}
		if counts && ended != nil {
			finished++
		} else if isSidecar && status.State.Running != nil {
			runningSidecars = append(runningSidecars, status.Name)
		}
		switch {
		case failure != nil:
		case ended == nil:
			failure = hopeless(pod, status)
		case !counts && !runsBeforeMain(pod, status.Name):
		case ended.Reason == "StartError", ended.Reason == "ContainerCannotRun":
			state.Witness, failure = "", startFailure(pod, status.Name, ended.Message)
		case isMain:
			state.ExitCode, state.OOMKilled = new(int(ended.ExitCode)), ended.Reason == "OOMKilled"
		case ended.ExitCode != 0:
			state.Witness, state.witness = status.Name, status
			failure = fmt.Errorf("the %s %w with exit code %d (%s)",
				describeContainer(pod, status.Name), ErrOtherFailed, ended.ExitCode, ended.Reason)
		}
	}
	witnessIsEndedInit := state.witness.State.Terminated != nil && state.Witness != r.Containers[0]
	if failure != nil && witnessIsEndedInit && !errors.Is(failure, ErrOtherFailed) {
		// An init container that succeeded explains nothing.
		state.Witness = ""
	}
	if rejected := rejectionOf(pod); rejected != nil {
		state.ExitCode, state.Witness = nil, ""
		return state, rejected
	}
	// A container that is told to stop may well exit with 0, with its work undone.
	if stopped := stoppedBy(pod); stopped != nil {
		state.ExitCode = nil
		return state, stopped
	}
	if unfinished := len(r.Containers) + len(r.Sidecars) - finished; failure == nil && unfinished > 0 {
		state.Awaited = whyUnfinished(pod)
		if hasFinished(pod) {
			failure = fmt.Errorf("%w: it is in the phase %s", ErrStopped, pod.Status.Phase)
		} else if unfinished == len(runningSidecars) {
			state.Lingering = runningSidecars
		}
	}
	return state, failure
}

func hasFinished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func stoppedBy(pod *corev1.Pod) error {
	for _, condition := range pod.Status.Conditions {
		isTarget := condition.Type == corev1.DisruptionTarget && condition.Status == corev1.ConditionTrue
		if isTarget && (pod.DeletionTimestamp != nil || hasFinished(pod)) {
			return fmt.Errorf("%w: %s: %s", ErrStopped, condition.Reason, condition.Message)
		}
	}
	switch {
	case pod.Status.Phase == corev1.PodFailed && pod.Status.Reason != "":
		return fmt.Errorf("%w: %s: %s", ErrStopped, pod.Status.Reason, pod.Status.Message)
	case pod.DeletionTimestamp != nil:
		return ErrGone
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
		message = fmt.Sprintf("its image %s has no %s, which a tool's source needs; give the tool a command, or another image",
			init.Image, copyProgram)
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
			reason := fmt.Sprintf("the %s is pending: %s: %s", describeContainer(pod, status.Name), waiting.Reason, waiting.Message)
			reasons = append(reasons, strings.TrimSuffix(reason, ": "))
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
