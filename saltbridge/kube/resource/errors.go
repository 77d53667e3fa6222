package resource

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ErrNoDryRun says that an admission webhook stood in the way of a dry run.
// The real request may still pass, as when the same set repairs the webhook.
var ErrNoDryRun = errors.New("an admission webhook is down, or takes no dry runs")

var errNotJSON = errors.New("the API server's answer is not the JSON that was asked for")

// longestMessage cuts short the refusals that quote a whole object.
const longestMessage = 1000

// explain gives an answer of the server its true meaning, and safe words.
func (r request) explain(err error) error {
	failure, isAnswer := errors.AsType[*apierrors.StatusError](err)
	if !isAnswer {
		return err
	}
	status := failure.Status()
	says := func(text string) bool { return strings.Contains(status.Message, text) }
	switch {
	case r.dryRun && (says("failed calling webhook") || says("does not support dry run")):
		return ErrNoDryRun
	// The server gives these faults of the object the code of an outage.
	case status.Code == http.StatusInternalServerError && (says("failed to create typed patch object") ||
		says("failed to convert new object") || says("unable to convert unstructured object") || says("request is too large")),
		status.Code == http.StatusRequestEntityTooLarge:
		status.Code, status.Reason = http.StatusBadRequest, metav1.StatusReasonBadRequest
	}
	if r.secret {
		status.Message = withoutValues(status)
	}
	if len(status.Message) > longestMessage {
		status.Message = strings.ToValidUTF8(status.Message[:longestMessage], "") + "…"
	}
	return &apierrors.StatusError{ErrStatus: status}
}

// safePhrases are the parts of the server's messages that hold only names.
var safePhrases = regexp.MustCompile(`User "[^"]*" cannot \w+ resource "secrets"( in API group "" in the namespace "[\w-]+")?` +
	`|^namespaces "[\w-]+" not found|admission webhook "[\w.-]+" denied the request|failed calling webhook "[\w.-]+"` +
	`|ValidatingAdmissionPolicy '[\w.-]+'|exceeded quota: [\w.-]+|field is immutable|field not declared in schema`)

// withoutValues words an answer about a Secret, whose own text may quote it.
func withoutValues(status metav1.Status) string {
	parts := []string{cmp.Or(string(status.Reason), http.StatusText(int(status.Code)))}
	if status.Details != nil {
		for _, cause := range status.Details.Causes {
			if cause.Field != "" {
				parts = append(parts, fmt.Sprintf("%s (%s)", cause.Field, cause.Type))
			}
		}
	}
	parts = append(parts, safePhrases.FindAllString(status.Message, 3)...)
	return strings.Join(parts, ": ") + " (the rest of the answer is not shown, since it may quote the Secret)"
}

// IsRefusal reports whether the server has found fault with the object itself.
func IsRefusal(err error) bool { return apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) }
