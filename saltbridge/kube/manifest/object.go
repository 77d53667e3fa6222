package manifest

import (
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation"

	"saltbridge/saltbridge/scalar"
)

// Object is one object of a manifest, without what only a server may write.
type Object struct {
	*unstructured.Unstructured
	// Place is its file and line.
	Place string
}

// serverMetadata is what an object that was saved from a cluster brings along.
var serverMetadata = []string{
	"uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp",
	"deletionGracePeriodSeconds", "managedFields", "selfLink",
}

// These end up in the paths of requests, and in messages.
var (
	apiVersionPattern = regexp.MustCompile(`^([a-z0-9][a-z0-9.-]*/)?[a-z][a-z0-9-]*$`)
	kindPattern       = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9-]*$`)
	namePattern       = regexp.MustCompile(`^[^/%\n]+$`)
)

func newObject(value any) (Object, error) {
	if _, isMap := value.(map[string]any); !isMap {
		return Object{}, fmt.Errorf("want an object with apiVersion, kind and metadata, got %s", scalar.KindOf(value))
	}
	// The round trip gives numbers the types that they have in the server's answers.
	object := Object{Unstructured: &unstructured.Unstructured{}}
	encoded, err := json.Marshal(value)
	if err != nil || json.Unmarshal(encoded, &object.Object) != nil {
		return Object{}, errors.New("a number is infinite or undefined; quote it")
	}
	if err := object.checkIdentity(); err != nil {
		return Object{}, err
	}
	if err := object.tidyMetadata(); err != nil {
		return Object{}, err
	}
	switch object.GroupVersionKind().GroupKind().String() {
	case "Secret":
		return object, object.encodeSecret()
	case "ClusterRole.rbac.authorization.k8s.io":
		// A controller writes the rules of an aggregated role, and would undo ours.
		if object.Object["aggregationRule"] != nil {
			delete(object.Object, "rules")
		}
	}
	return object, nil
}

func (o Object) checkIdentity() error {
	name := o.GetName()
	namespace, _, _ := unstructured.NestedFieldNoCopy(o.Object, "metadata", "namespace")
	switch {
	case o.GroupVersionKind().Group == "kustomize.config.k8s.io":
		return errors.New("this is a kustomization; apply what `kubectl kustomize` prints for it")
	case !apiVersionPattern.MatchString(o.GetAPIVersion()):
		return errors.New("apiVersion is missing, or is not like v1 or apps/v1")
	case !kindPattern.MatchString(o.GetKind()):
		return errors.New("kind is missing, or is not one word")
	case name == "" && o.GetGenerateName() != "":
		return errors.New("an object with generateName cannot be found again; give it metadata.name")
	case name == "":
		return errors.New("metadata.name is missing, or is not text")
	case !namePattern.MatchString(name) || name == "." || name == "..":
		return errors.New("metadata.name is not a name that an object can have")
	case namespace != nil && namespace != "" && len(validation.IsDNS1123Label(o.GetNamespace())) > 0:
		return errors.New("metadata.namespace is not the name of a namespace; if it is a number, quote it")
	}
	return nil
}

func (o Object) tidyMetadata() error {
	metadata := o.Object["metadata"].(map[string]any) // It has a name.
	for _, key := range serverMetadata {
		delete(metadata, key)
	}
	for _, key := range []string{"labels", "annotations"} {
		entries, err := textMap(metadata[key], "metadata."+key)
		if err != nil {
			return err
		}
		delete(entries, corev1.LastAppliedConfigAnnotation)
		// The controller counts this up, so a saved number would be drift for ever.
		delete(entries, "deployment.kubernetes.io/revision")
		if len(entries) == 0 {
			delete(metadata, key)
		}
	}
	return nil
}

// encodeSecret moves stringData to data. The server would do that too, but then
// could not remove a key that has left the manifest.
func (o Object) encodeSecret() error {
	data, err := textMap(o.Object["data"], "data")
	if err != nil {
		return err
	}
	plain, err := textMap(o.Object["stringData"], "stringData")
	if err != nil {
		return err
	}
	for _, value := range data {
		if _, err := base64.StdEncoding.DecodeString(value.(string)); err != nil {
			return errors.New("a value in data is not base64; encode it, or put it in stringData")
		}
	}
	for key, value := range plain {
		data[key] = base64.StdEncoding.EncodeToString([]byte(value.(string)))
	}
	delete(o.Object, "stringData")
	delete(o.Object, "data")
	if len(data) > 0 {
		o.Object["data"] = data
	}
	return nil
}

// textMap names no key in its error: a comma in a password makes a key of what follows.
func textMap(value any, field string) (map[string]any, error) {
	if value == nil {
		return map[string]any{}, nil
	}
	entries, isMap := value.(map[string]any)
	if !isMap {
		return nil, fmt.Errorf("%s must be a map, and is %s", field, scalar.KindOf(value))
	}
	for _, entry := range entries {
		if _, isText := entry.(string); !isText {
			return nil, fmt.Errorf("a value in %s is %s, and must be text; quote it", field, scalar.KindOf(entry))
		}
	}
	return entries, nil
}
