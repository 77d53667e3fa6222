package apply

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"

	"saltbridge/saltbridge/kube/fields"
	"saltbridge/saltbridge/kube/resource"
)

func ownedBy(entry metav1.ManagedFieldsEntry) fields.Owned {
	owned := fields.Owned{}
	if entry.FieldsV1 != nil {
		encoded, _ := entry.FieldsV1.MarshalJSON()
		_ = json.Unmarshal(encoded, (*map[string]any)(&owned)) // The server has checked it.
	}
	return owned
}

// kubectlManagers names the managers under which `kubectl apply` has written an
// object. Those of kubectl edit, patch or label are not among them.
func kubectlManagers(object *resource.Object) sets.Set[string] {
	managers := sets.New[string]()
	for _, entry := range object.GetManagedFields() {
		isApply := entry.Manager == "kubectl-client-side-apply" || entry.Manager == "kubectl-last-applied" ||
			entry.Manager == "kubectl" && entry.Operation == metav1.ManagedFieldsOperationApply
		if entry.Subresource == "" && (isApply || savesConfiguration(object, entry)) {
			managers.Insert(entry.Manager)
		}
	}
	return managers
}

// savesConfiguration finds an old kubectl, and `kubectl create --save-config`.
func savesConfiguration(object *resource.Object, entry metav1.ManagedFieldsEntry) bool {
	if !slices.Contains([]string{"kubectl", "kubectl-create", "before-first-apply"}, entry.Manager) {
		return false
	}
	_, saves, _ := unstructured.NestedFieldNoCopy(ownedBy(entry), "f:metadata", "f:annotations", "f:"+corev1.LastAppliedConfigAnnotation)
	return saves
}

// owners splits an object's fields into the set's, with those that it takes over, and all others.
func (s *Set) owners(object *resource.Object) (ours, others fields.Owned) {
	ours, others = fields.Owned{}, fields.Owned{}
	inherited := kubectlManagers(object)
	for _, entry := range object.GetManagedFields() {
		if entry.Subresource == "" && (entry.Manager == s.manager() || inherited.Has(entry.Manager)) {
			ours.Add(ownedBy(entry))
		} else {
			others.Add(ownedBy(entry))
		}
	}
	return ours, others
}

// takeOver makes kubectl's fields the set's own. Forcing conflicts is not enough:
// a field that kubectl still owned could never be removed.
func (s *Set) takeOver(ctx context.Context, ref resource.Ref) error {
	return soon.Retry(ctx, apierrors.IsConflict, func() error {
		live, err := s.Client.Get(ctx, ref)
		if err != nil || live == nil {
			return err
		}
		managers, entries := kubectlManagers(live), live.GetManagedFields()
		for i, entry := range entries {
			// The library takes over only from updates, which a server-side kubectl does not make.
			if entry.Subresource == "" && managers.Has(entry.Manager) {
				entries[i].Operation = metav1.ManagedFieldsOperationUpdate
			}
		}
		live.SetManagedFields(entries)
		if err := csaupgrade.UpgradeManagedFields(live, managers, s.manager()); err != nil {
			return err
		}
		metadata := map[string]any{"managedFields": live.GetManagedFields(), "resourceVersion": live.GetResourceVersion()}
		return s.Client.Merge(ctx, ref, map[string]any{"metadata": metadata}, s.write())
	})
}
