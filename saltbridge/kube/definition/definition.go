// Package definition reads CustomResourceDefinitions: the kinds that they
// define, and what their schemas allow.
package definition

import (
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"saltbridge/saltbridge/kube/resource"
)

// Type is where definitions themselves are served.
var Type = resource.Type{
	GroupVersionKind: schema.GroupVersionKind{Group: "apiextensions.k8s.io", Version: "v1", Kind: "CustomResourceDefinition"},
	Plural:           "customresourcedefinitions", HasStatus: true,
}

// Version is one served version of a custom kind.
type Version struct {
	resource.Type
	Schema Schema
}

type customResourceDefinition struct {
	Spec struct {
		Group string `json:"group"`
		Scope string `json:"scope"`
		Names struct {
			Kind   string `json:"kind"`
			Plural string `json:"plural"`
		} `json:"names"`
		Versions []struct {
			Name         string         `json:"name"`
			Served       bool           `json:"served"`
			Subresources map[string]any `json:"subresources"`
			Schema       map[string]any `json:"schema"`
		} `json:"versions"`
	} `json:"spec"`
}

// Versions lists what a definition serves. It is empty for one that is malformed.
func Versions(object *resource.Object) []Version {
	var read customResourceDefinition
	if runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &read) != nil {
		return nil
	}
	var versions []Version
	spec := read.Spec
	for _, version := range spec.Versions {
		if !version.Served {
			continue
		}
		served := resource.Type{
			GroupVersionKind: schema.GroupVersionKind{Group: spec.Group, Version: version.Name, Kind: spec.Names.Kind},
			Plural:           spec.Names.Plural, Namespaced: spec.Scope == "Namespaced", HasStatus: version.Subresources["status"] != nil,
		}
		versions = append(versions, Version{served, Schema(version.Schema).part("openAPIV3Schema")})
	}
	return versions
}

// NameFor is the name that the definition of a type has, if there is one.
func NameFor(defined resource.Type) string { return defined.Plural + "." + defined.Group }
