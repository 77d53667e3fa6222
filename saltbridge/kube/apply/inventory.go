package apply

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"saltbridge/saltbridge/durable"
	"saltbridge/saltbridge/kube/resource"
	"saltbridge/saltbridge/wait"
)

const (
	inventoryFormat = 1
	inventoryKey    = "inventory.json"
	inventoryLabel  = "saltbridge.inventory"
)

var configMapType = resource.Type{GroupVersionKind: corev1.SchemeGroupVersion.WithKind("ConfigMap"), Plural: "configmaps", Namespaced: true}

// soon paces the repeats of a write that lost a race, or came too early.
var soon = wait.Pace{First: 20 * time.Millisecond, Longest: 500 * time.Millisecond}

// inventory lists each object that the set may have applied, and has not removed.
type inventory struct {
	Format  int           `json:"format"`
	Name    string        `json:"name"`
	Objects []resource.ID `json:"objects"`
	Ran     jobRuns       `json:"ran,omitempty"`

	// stored is nil while there is none.
	stored *resource.Object
}

func (s *Set) inventoryRef() resource.Ref {
	return resource.Ref{Type: configMapType, Namespace: s.InventoryNamespace, Name: "saltbridge-manifests-" + s.id()}
}

// Inventory names the ConfigMap that holds the inventory.
func (s *Set) Inventory() string { return s.inventoryRef().ID().String() }

func (s *Set) readInventory(ctx context.Context) (inventory, error) {
	stored, err := s.Client.Get(ctx, s.inventoryRef())
	if err != nil {
		return inventory{}, fmt.Errorf("cannot read the inventory %s: %w", s.Inventory(), err)
	}
	if stored == nil {
		return inventory{}, nil
	}
	text, _, _ := unstructured.NestedString(stored.Object, "data", inventoryKey)
	read := inventory{stored: stored}
	what := "the inventory " + s.Inventory()
	err = durable.DecodeJSON(what, []byte(text), inventoryFormat, &read)
	if errors.Is(err, durable.ErrNewerFormat) {
		return inventory{}, err
	}
	isDamaged := func(id resource.ID) bool { return id.Kind == "" || id.Name == "" }
	if err != nil || read.Format < 1 || read.Name != s.Name || slices.ContainsFunc(read.Objects, isDamaged) {
		return inventory{}, fmt.Errorf("cannot read %s: %w; delete it, and the next apply writes a new one", what, durable.ErrDamaged)
	}
	return read, nil
}

// updateInventory adds and removes entries, and keeps those that another host writes meanwhile.
func (s *Set) updateInventory(ctx context.Context, add, remove []resource.ID, ran jobRuns) error {
	if len(add)+len(remove)+len(ran) == 0 {
		return nil
	}
	return soon.Retry(ctx, lostRace, func() error {
		current, err := s.readInventory(ctx)
		if err != nil {
			return err
		}
		if current.Ran == nil {
			current.Ran = jobRuns{}
		}
		maps.Copy(current.Ran, ran)
		return s.writeInventory(ctx, current, without(slices.Concat(current.Objects, add), remove), s.write())
	})
}

func lostRace(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }

func (s *Set) writeInventory(ctx context.Context, current inventory, objects []resource.ID, how resource.Write) error {
	slices.SortFunc(objects, func(a, b resource.ID) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	ran := jobRuns{}
	for _, id := range objects {
		if last := current.Ran[id.String()]; last != (jobRun{}) {
			ran[id.String()] = last
		}
	}
	text, err := json.Marshal(inventory{Format: inventoryFormat, Name: s.Name, Objects: slices.Compact(objects), Ran: ran})
	if err != nil {
		return err
	}
	ref := s.inventoryRef()
	next := emptyObject(ref)
	next.SetLabels(map[string]string{inventoryLabel: s.id()})
	next.Object["data"] = map[string]any{inventoryKey: string(text)}
	switch {
	case current.stored == nil && len(objects) == 0:
	case current.stored == nil:
		err = s.Client.Create(ctx, ref, next, how)
	case len(objects) == 0:
		err = s.Client.Delete(ctx, ref, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{ResourceVersion: new(current.stored.GetResourceVersion())}})
	default:
		next.SetResourceVersion(current.stored.GetResourceVersion())
		_, err = s.Client.Update(ctx, ref, next, how)
	}
	if lacksNamespace(err) {
		return fmt.Errorf("%w: %s, for the inventory; create it first, or give another as inventory_namespace", ErrNoNamespace, ref.Namespace)
	}
	if err != nil {
		return fmt.Errorf("cannot write the inventory %s: %w", s.Inventory(), err)
	}
	return nil
}

func emptyObject(ref resource.Ref) *resource.Object {
	object := &resource.Object{}
	object.SetGroupVersionKind(ref.GroupVersionKind)
	object.SetNamespace(ref.Namespace)
	object.SetName(ref.Name)
	return object
}

func without(all, unwanted []resource.ID) []resource.ID {
	isUnwanted := make(map[resource.ID]bool, len(unwanted))
	for _, id := range unwanted {
		isUnwanted[id] = true
	}
	return slices.DeleteFunc(slices.Clone(all), func(id resource.ID) bool { return isUnwanted[id] })
}
