package resource

import (
	"context"
	"fmt"
	"net/http"
	"path"
	"strings"
	"unicode"
	"unicode/utf8"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
)

// Object is an object of any kind.
type Object = unstructured.Unstructured

// ID names an object, in whichever version it is served.
type ID struct {
	Group     string `json:"group,omitempty"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// GroupKind is the object's kind.
func (id ID) GroupKind() schema.GroupKind { return schema.GroupKind{Group: id.Group, Kind: id.Kind} }

// String is as in "deployment.apps/kube-system/coredns" or "namespace/web".
func (id ID) String() string {
	return path.Join(strings.ToLower(id.GroupKind().String()), id.Namespace, id.Name)
}

// Ref says where an object is served. Without a name, it is a collection.
type Ref struct {
	Type
	Namespace, Name string
}

// ID leaves out the version.
func (r Ref) ID() ID { return ID{Group: r.Group, Kind: r.Kind, Namespace: r.Namespace, Name: r.Name} }

// IsSecret says that none of the object's values may be shown.
func (r Ref) IsSecret() bool { return r.Group == "" && r.Kind == "Secret" }

func (r Ref) path() string {
	if r.Namespaced {
		return path.Join(rootOf(r.GroupVersion()), "namespaces", r.Namespace, r.Plural, r.Name)
	}
	return path.Join(rootOf(r.GroupVersion()), r.Plural, r.Name)
}

// Write says who writes, and whether the server only makes a dry run of it.
type Write struct {
	Manager string
	DryRun  bool
}

type request struct {
	method, path, contentType string
	query                     map[string]string
	body                      any
	secret, dryRun            bool
}

// Get returns nil for an object that does not exist.
func (c *Client) Get(ctx context.Context, ref Ref) (*Object, error) {
	object := &Object{}
	_, err := c.send(ctx, request{method: http.MethodGet, path: ref.path(), secret: ref.IsSecret()}, &object.Object)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return object, err
}

// List returns by name the objects of a collection that match a label selector.
func (c *Client) List(ctx context.Context, collection Ref, selector string) (map[string]*Object, error) {
	var list struct {
		Items []map[string]any `json:"items"`
	}
	query := map[string]string{"labelSelector": selector}
	_, err := c.send(ctx, request{method: http.MethodGet, path: collection.path(), query: query, secret: collection.IsSecret()}, &list)
	objects := map[string]*Object{}
	for _, item := range list.Items {
		object := &Object{Object: item}
		object.SetGroupVersionKind(collection.GroupVersionKind)
		objects[object.GetName()] = object
	}
	return objects, err
}

// Apply is a server-side apply that wins every conflict.
func (c *Client) Apply(ctx context.Context, ref Ref, object *Object, how Write) (result *Object, created bool, err error) {
	apply := how.request(http.MethodPatch, ref, string(types.ApplyYAMLPatchType), object.Object)
	apply.query["force"] = "true"
	// An apply always refuses unknown fields. Strict would parse the body again, for repeated keys that a map cannot have.
	apply.query["fieldValidation"] = metav1.FieldValidationIgnore
	result = &Object{}
	status, err := c.send(ctx, apply, &result.Object)
	return result, status == http.StatusCreated, err
}

// Create fails if the object exists.
func (c *Client) Create(ctx context.Context, ref Ref, object *Object, how Write) error {
	ref.Name = ""
	_, err := c.send(ctx, how.request(http.MethodPost, ref, "application/json", object.Object), new(any))
	return err
}

// Update replaces an object, unless its resourceVersion has moved on.
func (c *Client) Update(ctx context.Context, ref Ref, object *Object, how Write) (*Object, error) {
	result := &Object{}
	_, err := c.send(ctx, how.request(http.MethodPut, ref, "application/json", object.Object), &result.Object)
	return result, err
}

// Merge sends a JSON merge patch.
func (c *Client) Merge(ctx context.Context, ref Ref, patch any, how Write) error {
	_, err := c.send(ctx, how.request(http.MethodPatch, ref, string(types.MergePatchType), patch), new(any))
	return err
}

// Delete begins the deletion of an object. One that is gone, or that fails a
// precondition because another has taken its name, is no error.
func (c *Client) Delete(ctx context.Context, ref Ref, options metav1.DeleteOptions) error {
	deletion := request{
		method: http.MethodDelete, path: ref.path(), contentType: "application/json",
		body: options, secret: ref.IsSecret(), dryRun: len(options.DryRun) > 0,
	}
	_, err := c.send(ctx, deletion, new(any))
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}

func (w Write) request(method string, ref Ref, contentType string, body any) request {
	query := map[string]string{"fieldManager": w.Manager, "fieldValidation": metav1.FieldValidationStrict}
	if w.DryRun {
		query["dryRun"] = metav1.DryRunAll
	}
	return request{method: method, path: ref.path(), contentType: contentType, query: query, body: body, secret: ref.IsSecret(), dryRun: w.DryRun}
}

func (c *Client) read(ctx context.Context, path string, answer any) error {
	_, err := c.send(ctx, request{method: http.MethodGet, path: path}, answer)
	return err
}

// send waits out an outage, and returns the HTTP status.
func (c *Client) send(ctx context.Context, r request, answer any) (status int, err error) {
	var body, received []byte
	if r.body != nil {
		if body, err = json.Marshal(r.body); err != nil {
			return 0, err
		}
		body = escapeForYAML(body)
	}
	err = c.cluster.Retry(ctx, func() error {
		// Callers bound the requests in flight, which adapts to the server as a fixed rate does not.
		attempt := c.cluster.API.REST().Verb(r.method).AbsPath(r.path).Throttle(nil)
		attempt.SetHeader("Accept", "application/json")
		for key, value := range r.query {
			attempt.Param(key, value)
		}
		if body != nil {
			attempt.SetHeader("Content-Type", r.contentType).Body(body)
		}
		result := attempt.Do(ctx).StatusCode(&status)
		received, _ = result.Raw()
		return r.explain(result.Error())
	})
	if err == nil && json.Unmarshal(received, answer) != nil {
		err = errNotJSON
	}
	return status, err
}

// escapeForYAML makes JSON mean the same as YAML, which is how the server reads
// an apply. YAML refuses these characters, or folds them as line breaks.
func escapeForYAML(encoded []byte) []byte {
	escaped := make([]byte, 0, len(encoded))
	for _, r := range string(encoded) {
		if unicode.IsControl(r) || r == 0xfffe || r == 0xffff {
			escaped = fmt.Appendf(escaped, `\u%04x`, r)
		} else {
			escaped = utf8.AppendRune(escaped, r)
		}
	}
	return escaped
}
