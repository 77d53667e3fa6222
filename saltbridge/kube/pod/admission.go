package pod

import (
	"encoding/json"
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// passingRefusals are the words of admission plugins that may admit the same
// object later. They share their status codes with final refusals, so only the
// words tell them apart.
var passingRefusals = regexp.MustCompile(strings.Join([]string{
	`exceeded quota: `,
	`status unknown for quota`, // The quota is new, and its controller has not counted yet.
	`resource quota evaluation timed out`,
	`error looking up service account`, // Also "default", in a new namespace.
	`no API token found for service account`,
	`no PriorityClass with name`,
	`RuntimeClass "[^"]*" not found`,
	`not yet ready to handle request`, // The plugin's cache is still filling.
	`not yet synced to use for admission`,
	`no params found for policy binding`,
	`failed calling webhook`,
}, "|"))

// RefusalMayPass reports whether the API server refused to create an object
// for a reason that can go away while the object stays as it is.
func RefusalMayPass(err error) bool {
	var refusal *apierrors.StatusError
	if !errors.As(err, &refusal) {
		return false
	}
	status := refusal.Status()
	// A conflict is a lost race to update a quota's usage.
	if status.Reason == metav1.StatusReasonConflict || status.Code == http.StatusRequestTimeout {
		return true
	}
	return passingRefusals.MatchString(status.Message) && !exceedsWholeQuota(status.Message)
}

var quotaFigures = regexp.MustCompile(`exceeded quota: .*, requested: (\S+), used: \S+, limited: (\S+)`)

// exceedsWholeQuota reports whether the object would not fit an empty
// namespace either. A limit of zero is how a namespace is closed for a while.
func exceedsWholeQuota(message string) bool {
	figures := quotaFigures.FindStringSubmatch(message)
	if figures == nil {
		return false
	}
	limits := readQuantities(figures[2])
	for name, requested := range readQuantities(figures[1]) {
		if limit := limits[name]; !limit.IsZero() && requested.Cmp(limit) > 0 {
			return true
		}
	}
	return false
}

// readQuantities reads a list such as "pods=1,requests.cpu=500m".
func readQuantities(list string) map[string]resource.Quantity {
	quantities := map[string]resource.Quantity{}
	for entry := range strings.SplitSeq(list, ",") {
		name, text, _ := strings.Cut(entry, "=")
		if quantity, err := resource.ParseQuantity(text); err == nil {
			quantities[name] = quantity
		}
	}
	return quantities
}

// withoutValues rewords the API server's refusal of a pod so that it names
// fields and rules. Any value of a manifest may be a secret.
func withoutValues(err error, manifest *corev1.Pod) error {
	var refusal *apierrors.StatusError
	if !errors.As(err, &refusal) {
		return err
	}
	status := refusal.Status()
	if strings.Contains(status.Message, "denied the request") || strings.Contains(status.Message, "denied request") {
		// A webhook or a policy words its own denial.
		status.Message = hideVariables(status.Message, manifest)
	} else if apierrors.IsInvalid(err) && status.Details != nil && len(status.Details.Causes) > 0 {
		var problems []string
		for _, cause := range status.Details.Causes {
			problems = append(problems, cause.Field+": "+causeWithoutValue(cause))
		}
		status.Message = strings.Join(slices.Compact(problems), "; ")
	}
	return &apierrors.StatusError{ErrStatus: status}
}

// causeWithoutValue drops the middle of `Invalid value: "x": must be a number`.
func causeWithoutValue(cause metav1.StatusCause) string {
	if cause.Type == metav1.CauseTypeFieldValueRequired || cause.Type == metav1.CauseTypeForbidden {
		return cause.Message
	}
	kind, rest, _ := strings.Cut(cause.Message, ": ")
	value := json.NewDecoder(strings.NewReader(rest))
	if value.Decode(new(json.RawMessage)) != nil {
		return kind
	}
	return kind + rest[value.InputOffset():]
}

// shortestHidden spares a message from values such as "1", which would garble it.
const shortestHidden = 4

func hideVariables(message string, manifest *corev1.Pod) string {
	for _, each := range allContainers(&manifest.Spec) {
		for _, variable := range each.Env {
			if len(variable.Value) >= shortestHidden {
				message = strings.ReplaceAll(message, variable.Value, hidden)
			}
		}
	}
	return message
}
