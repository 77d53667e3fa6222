// Package ready says whether an object of any kind is ready.
package ready

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"saltbridge/saltbridge/kube/definition"
	"saltbridge/saltbridge/kube/resource"
	"saltbridge/saltbridge/kube/workload"
)

// Verdict is the zero value for an object that is ready.
type Verdict struct {
	// Missing says what is still to happen.
	Missing string
	// Failed says that it never will.
	Failed bool
}

func pending(format string, args ...any) Verdict {
	return Verdict{Missing: fmt.Sprintf(format, args...)}
}

var storageClassType = resource.Type{
	GroupVersionKind: schema.GroupVersionKind{Group: "storage.k8s.io", Version: "v1", Kind: "StorageClass"},
	Plural:           "storageclasses",
}

// Judge serves one wait, during which it remembers the definitions that it has read.
type Judge struct {
	client *resource.Client

	mu      sync.Mutex
	schemas map[resource.Type]definition.Schema
}

// NewJudge sends no request.
func NewJudge(client *resource.Client) *Judge {
	return &Judge{client: client, schemas: map[resource.Type]definition.Schema{}}
}

// ownGroups are those of Kubernetes that have a dot in their names. Others that
// end in k8s.io, such as the Gateway API's, come from definitions.
const ownGroups = `admissionregistration apiextensions apiregistration authentication authorization certificates
	coordination discovery events flowcontrol.apiserver internal.apiserver lifecycle networking node
	rbac.authorization resource scheduling storage storagemigration`

// IsCustom reports whether a group is not one of Kubernetes' own.
func IsCustom(group string) bool {
	name, inOwnDomain := strings.CutSuffix(group, ".k8s.io")
	if inOwnDomain {
		return !slices.Contains(strings.Fields(ownGroups), name)
	}
	// A definition's group must have a dot.
	return strings.Contains(group, ".")
}

// HasEnded reports whether the object is a Job that has completed or failed.
func HasEnded(object *resource.Object) bool {
	status := fieldsOf(object.Object).part("status")
	return object.GroupVersionKind().GroupKind().String() == "Job.batch" &&
		(status.condition("Complete").isTrue() || status.condition("Failed").isTrue())
}

// HasCompleted reports whether a Job has succeeded.
func HasCompleted(job *resource.Object) bool {
	return fieldsOf(job.Object).part("status").condition("Complete").isTrue()
}

// Verdict judges an object as it was read.
func (j *Judge) Verdict(ctx context.Context, kind resource.Type, object *resource.Object) (Verdict, error) {
	// A Job may be set to delete itself as soon as it has ended.
	if object.GetDeletionTimestamp() != nil && !HasEnded(object) {
		return pending("it is being deleted"), nil
	}
	if status, isWorkload := workload.StatusOf(object); isWorkload {
		return Verdict{Missing: status.Missing}, nil
	}
	switch {
	case kind.GroupKind().String() == "PersistentVolumeClaim":
		return j.claim(ctx, object.Object)
	case !IsCustom(kind.Group):
		return builtIn(kind.GroupKind().String(), object.Object), nil
	case !kind.HasStatus:
		return custom(object.Object, nil), nil
	}
	declared, err := j.statusSchema(ctx, kind)
	return custom(object.Object, declared), err
}

func (j *Judge) claim(ctx context.Context, claim fieldsOf) (Verdict, error) {
	phase, class := claim.part("status").text("phase"), claim.part("spec").text("storageClassName")
	if phase == "Bound" {
		return Verdict{}, nil
	}
	hasConsumer := claim.part("metadata", "annotations")["volume.kubernetes.io/selected-node"] != nil
	if phase == "Pending" && class != "" && !hasConsumer {
		// Such a claim stays pending by design, until a pod uses it.
		found, err := j.client.Get(ctx, resource.Ref{Type: storageClassType, Name: class})
		if err != nil && !apierrors.IsForbidden(err) {
			return Verdict{}, err
		}
		if err == nil && found != nil && found.Object["volumeBindingMode"] == "WaitForFirstConsumer" {
			return Verdict{}, nil
		}
	}
	return pending("it is %s, not Bound", phase), nil
}

// statusSchema is what the kind's definition declares of its status.
func (j *Judge) statusSchema(ctx context.Context, kind resource.Type) (definition.Schema, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if known, isKnown := j.schemas[kind]; isKnown {
		return known, nil
	}
	var declared definition.Schema
	found, err := j.client.Get(ctx, resource.Ref{Type: definition.Type, Name: definition.NameFor(kind)})
	switch {
	case apierrors.IsForbidden(err):
		// Most kinds with a status report conditions, and waiting is the safe mistake.
		declared = definition.Schema{"properties": map[string]any{"conditions": map[string]any{}}}
	case err != nil:
		return nil, err
	case found != nil:
		for _, version := range definition.Versions(found) {
			if version.Version == kind.Version {
				declared = version.Schema.Property("status")
			}
		}
	}
	j.schemas[kind] = declared
	return declared, nil
}
