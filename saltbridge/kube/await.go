package kube

import (
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"saltbridge/saltbridge/wait"
)

// Watchable is a typed client whose lists are L, as in API.CoreV1().Nodes().
type Watchable[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// ByName selects the one object of that name.
func ByName(name string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()}
}

// Await calls done with all the objects that match, in order of namespace and
// name: at once, and again after each change, until it returns true or an
// error. Whenever the watch breaks, Await lists afresh, so it outlasts a
// restart of the API server. When ctx ends it returns ctx's error.
func Await[T metav1.Object, L runtime.Object](
	ctx context.Context, c *Client, resource Watchable[L], match metav1.ListOptions, done func([]T) (bool, error),
) error {
	return wait.Every(RetryInterval).Until(ctx, func() (bool, error) {
		list, err := Fetch(ctx, c, func() (L, error) { return resource.List(ctx, match) })
		if err != nil {
			return false, err
		}
		view, resourceVersion, err := viewOf[T](list)
		if err != nil {
			return false, err
		}
		if finished, err := done(view.sorted()); finished || err != nil {
			return finished, err
		}
		since := match
		since.ResourceVersion = resourceVersion
		// A user who may list but not watch is served by the next list.
		if changes, err := resource.Watch(ctx, since); err == nil {
			return view.follow(changes, done)
		}
		return false, nil
	})
}

// view holds objects by namespace and name.
type view[T metav1.Object] map[string]T

func viewOf[T metav1.Object](list runtime.Object) (view[T], string, error) {
	header, err := meta.ListAccessor(list)
	if err != nil {
		return nil, "", err
	}
	objects := view[T]{}
	err = meta.EachListItem(list, func(item runtime.Object) error {
		objects[KeyOf(item.(T))] = item.(T)
		return nil
	})
	return objects, header.GetResourceVersion(), err
}

// follow applies changes until done says so or the watch breaks.
func (v view[T]) follow(changes watch.Interface, done func([]T) (bool, error)) (bool, error) {
	defer changes.Stop()
	for event := range changes.ResultChan() {
		object, ok := event.Object.(T)
		switch {
		case !ok || event.Type == watch.Error:
			return false, nil
		case event.Type == watch.Deleted:
			delete(v, KeyOf(object))
		default:
			v[KeyOf(object)] = object
		}
		if finished, err := done(v.sorted()); finished || err != nil {
			return finished, err
		}
	}
	return false, nil
}

func (v view[T]) sorted() []T {
	objects := make([]T, 0, len(v))
	for _, key := range slices.Sorted(maps.Keys(v)) {
		objects = append(objects, v[key])
	}
	return objects
}

// KeyOf names an object as "namespace/name".
func KeyOf(object metav1.Object) string { return object.GetNamespace() + "/" + object.GetName() }
