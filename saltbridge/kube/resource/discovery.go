// Package resource reads and writes objects of any kind. No error of it holds
// a value of a Secret.
package resource

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"saltbridge/saltbridge/kube"
)

// ErrUnknownKind says that the cluster does not serve a kind, or not in that version.
var ErrUnknownKind = errors.New("the cluster does not serve")

// Type says where the objects of a kind are served.
type Type struct {
	schema.GroupVersionKind
	Plural     string
	Namespaced bool
	// HasStatus says that status is a subresource, which only controllers write.
	HasStatus bool
}

// Client asks only about the API groups that it is used for, so a broken
// extension does not hold it up.
type Client struct {
	cluster *kube.Client

	mu    sync.Mutex
	types map[schema.GroupVersion][]Type
}

// NewClient sends no request.
func NewClient(cluster *kube.Client) *Client {
	return &Client{cluster: cluster, types: map[schema.GroupVersion][]Type{}}
}

// TypeOf looks a kind up.
func (c *Client) TypeOf(ctx context.Context, kind schema.GroupVersionKind) (Type, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	types, known := c.types[kind.GroupVersion()]
	if !known {
		var err error
		if types, err = c.Discover(ctx, kind.GroupVersion()); err != nil {
			return Type{}, err
		}
		c.types[kind.GroupVersion()] = types
	}
	if i := slices.IndexFunc(types, func(t Type) bool { return t.Kind == kind.Kind }); i >= 0 {
		return types[i], nil
	}
	return Type{}, fmt.Errorf("%w the kind %s in %s", ErrUnknownKind, kind.Kind, kind.GroupVersion())
}

// AnyTypeOf looks a kind up in the best version that has it.
func (c *Client) AnyTypeOf(ctx context.Context, kind schema.GroupKind) (Type, error) {
	group := metav1.APIGroup{Versions: []metav1.GroupVersionForDiscovery{{Version: "v1"}}}
	if kind.Group != "" {
		group.Versions = nil
		if err := c.read(ctx, "/apis/"+kind.Group, &group); err != nil && !apierrors.IsNotFound(err) {
			return Type{}, fmt.Errorf("cannot learn the versions of %s: %w", kind.Group, err)
		}
	}
	for _, version := range group.Versions {
		if found, err := c.TypeOf(ctx, kind.WithVersion(version.Version)); !errors.Is(err, ErrUnknownKind) {
			return found, err
		}
	}
	return Type{}, fmt.Errorf("%w the kind %s", ErrUnknownKind, kind)
}

// Discover asks afresh which kinds a version of a group has.
func (c *Client) Discover(ctx context.Context, version schema.GroupVersion) ([]Type, error) {
	var served metav1.APIResourceList
	if err := c.read(ctx, rootOf(version), &served); err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("cannot learn the kinds of %s: %w", version, err)
	}
	var types []Type
	for _, resource := range served.APIResources {
		if strings.Contains(resource.Name, "/") {
			continue
		}
		isStatus := func(other metav1.APIResource) bool { return other.Name == resource.Name+"/status" }
		types = append(types, Type{
			GroupVersionKind: version.WithKind(resource.Kind), Plural: resource.Name,
			Namespaced: resource.Namespaced, HasStatus: slices.ContainsFunc(served.APIResources, isStatus),
		})
	}
	return types, nil
}

func rootOf(version schema.GroupVersion) string {
	if version.Group == "" {
		return "/api/" + version.Version
	}
	return "/apis/" + version.String()
}
