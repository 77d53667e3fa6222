package pod

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// rejection is a kubelet's refusal to admit a pod. The pod has then failed for
// good, though another like it may be admitted.
type rejection struct{ node, reason, message string }

// rejectionOf returns nil for a pod that was not rejected.
func rejectionOf(pod *corev1.Pod) *rejection {
	message, found := strings.CutPrefix(pod.Status.Message, "Pod was rejected")
	if pod.Status.Phase != corev1.PodFailed || !found {
		return nil
	}
	return &rejection{node: pod.Spec.NodeName, reason: pod.Status.Reason, message: strings.Trim(message, ": ")}
}

func (r *rejection) Error() string {
	return fmt.Sprintf("the kubelet of node %s rejected it: %s: %s", r.node, r.reason, r.message)
}

func (r *rejection) Unwrap() error { return ErrStopped }

// passingRejections depend on the node's other pods or on its health. The rest
// name something that the node does not support, such as a sysctl or an OS.
var passingRejections = []string{
	"Evicted", // The node is under pressure.
	"InvalidNodeInfo",
	"NodePorts",
	"NodeShutdown",
	"TaintToleration",
	"TopologyAffinityError",
	"UnexpectedAdmissionError", // A device plugin has not registered again yet.
	"VolumeAttachmentLimitExceeded",
}

var resourceFigures = regexp.MustCompile(`requested: (\d+), used: \d+, capacity: ([1-9]\d*)`)

// mayPass reports whether a replacement could be admitted. That of a pinned
// pod meets the same node; any other is placed by the scheduler, which knows better by then.
func (r *rejection) mayPass(pinned bool) bool {
	switch {
	case r.reason == "NodeAffinity":
		return !pinned
	case strings.HasPrefix(r.reason, "OutOf"):
		return !pinned || !r.exceedsWholeNode()
	}
	return slices.Contains(passingRejections, r.reason)
}

func (r *rejection) exceedsWholeNode() bool {
	figures := resourceFigures.FindStringSubmatch(r.message)
	if figures == nil {
		return false
	}
	requested, _ := strconv.ParseFloat(figures[1], 64) // The pattern matches only digits.
	capacity, _ := strconv.ParseFloat(figures[2], 64)
	return requested > capacity
}

// The kubelet repeats every failed pull, and passes on only the runtime's words.
// One message can hold both kinds of these, from a mirror and from its registry.
var (
	passingPullFailures = regexp.MustCompile(`(?i)` + strings.Join([]string{
		`too ?many ?requests`,
		`\b50\d (internal server|bad gateway|service unavailable|gateway time)`,
		`connection (refused|reset)`,
		`i/o timeout`,
		`content digest \S+ not found`, // containerd collected a blob during the pull.
	}, "|"))
	finalPullFailures = regexp.MustCompile(`(?i)` + strings.Join([]string{
		`: not found`, `404 not found`, `manifest unknown`, `name unknown`, `no such host`,
		`401 unauthorized`, `403 forbidden`, `\s(unauthorized|denied): `, `access denied`, `authorization failed`,
		`no basic auth credentials`, `invalid username/password`,
		`no match for platform`, `no matching manifest`, `no image found in`,
		`x509: certificate (signed by unknown|is valid for|is not valid for)`, `x509: cannot validate`,
		`HTTP response to HTTPS client`,
	}, "|"))
)

// finalCreationFailures follow from the manifest and the image alone. Others,
// such as a missing Secret or a busy runtime, are mended by a later attempt.
var finalCreationFailures = regexp.MustCompile(strings.Join([]string{
	`container has runAsNonRoot`, `breaks non-root policy`,
	`no command specified`,
	`no (users|groups) found`, `unable to find (user|group)`,
	`must not be an absolute path`, `must not contain '\.\.'`, `missing value for `, // A subPathExpr.
	`is not a shared( or slave)? mount`,
}, "|"))

// errPullRefused is the kind of ErrImagePull that a login may cure.
var errPullRefused = fmt.Errorf("%w", ErrImagePull)

// hopeless returns why a waiting container can never start, or nil while the
// kubelet's next attempt may succeed.
func hopeless(pod *corev1.Pod, status corev1.ContainerStatus) error {
	waiting := status.State.Waiting
	if waiting == nil {
		return nil
	}
	cannotPull := func(kind error) error {
		return fmt.Errorf("%w %s: %s: %s", kind, status.Image, waiting.Reason, waiting.Message)
	}
	switch waiting.Reason {
	case "ErrImageNeverPull", "InvalidImageName", "SignatureValidationFailed":
		return cannotPull(ErrImagePull)
	case "ErrImagePull", "ImagePullBackOff":
		if finalPullFailures.MatchString(waiting.Message) && !passingPullFailures.MatchString(waiting.Message) {
			return cannotPull(errPullRefused)
		}
	case "CreateContainerConfigError", "CreateContainerError":
		if finalCreationFailures.MatchString(waiting.Message) {
			return startFailure(pod, status.Name, waiting.Message)
		}
	}
	return nil
}
