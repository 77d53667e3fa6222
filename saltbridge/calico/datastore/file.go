package datastore

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"saltbridge/saltbridge/scalar"
)

var beforeValue = regexp.MustCompile(`(?m)^[ \x{a0}]*(?:\w+[ \x{a0}]*:[ \x{a0}]*)?`)

// parseFile reads calicoctl.cfg in the v1 or the v3 format. Its errors quote no
// value, and no unknown key: a comma in a password makes a key of what follows.
func parseFile(content []byte) (map[string]string, error) {
	// Text that was copied from a web page has no-break spaces.
	text := beforeValue.ReplaceAllStringFunc(scalar.Text(content), func(start string) string {
		return strings.ReplaceAll(start, "\u00a0", " ")
	})
	document, err := scalar.ParseYAML(text)
	if err != nil {
		return nil, err
	}
	top, specKey, err := parseTop(document)
	if err != nil {
		return nil, err
	}
	if kind, _ := top["kind"].(string); !strings.EqualFold(strings.TrimSpace(kind), "CalicoAPIConfig") {
		return nil, errors.New("its kind must be CalicoAPIConfig")
	}
	spec, isMap := top["spec"].(map[string]any)
	if !isMap && top["spec"] != nil {
		return nil, fmt.Errorf("line %d: spec must be a map; is a space missing after a colon below it?", document.Line(specKey))
	}
	settings, err := parseSpec(spec, func(name string) int { return document.Line(scalar.JoinPath(specKey, name)) })
	if err != nil {
		return nil, err
	}
	switch version, _ := top["apiversion"].(string); strings.TrimSpace(version) {
	case "v1":
		settings["datastoreType"] = cmp.Or(settings["datastoreType"], EtcdV2)
	case "projectcalico.org/v3":
		if settings["etcdEndpoints"] != "" {
			settings["datastoreType"] = cmp.Or(settings["datastoreType"], EtcdV3)
		}
	default:
		return nil, errors.New("its apiVersion must be v1 or projectcalico.org/v3")
	}
	return settings, nil
}

// parseTop gives the document's entries with their keys in lower case, and spec's key as it is written.
func parseTop(document *scalar.YAML) (top map[string]any, specKey string, err error) {
	value, err := document.TextValue()
	if err != nil {
		return nil, "", err
	}
	entries, isMap := value.(map[string]any)
	if !isMap {
		return nil, "", errors.New("it must be a map with apiVersion, kind and spec")
	}
	top = map[string]any{}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		key := strings.ToLower(name)
		// Without its settings, the file would seem to name the Kubernetes datastore.
		if _, repeated := top[key]; repeated || !slices.Contains([]string{"apiversion", "kind", "metadata", "spec"}, key) {
			return nil, "", fmt.Errorf("line %d: only apiVersion, kind, metadata and spec may be at the top, once each; "+
				"indent the settings under spec", document.Line(name))
		}
		if top[key] = entries[name]; key == "spec" {
			specKey = name
		}
	}
	return top, specKey, nil
}

func parseSpec(spec map[string]any, lineOf func(name string) int) (map[string]string, error) {
	settings := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(spec)) {
		key, distance := nearestKey(name)
		switch {
		case distance > maxSlip:
			return nil, fmt.Errorf("line %d: a key is unknown; is a space missing after its colon, or does a value with a comma need quotes?", lineOf(name))
		case distance > 0:
			return nil, fmt.Errorf("line %d: a key is unknown; did you mean %s?", lineOf(name), key)
		case settings[key] != "":
			return nil, fmt.Errorf("%s is given twice", key)
		}
		values, isList := spec[name].([]any)
		if !isList || key != "etcdEndpoints" {
			values = []any{spec[name]}
		}
		var texts []string
		for _, value := range values {
			text, isText := value.(string)
			if !isText && value != nil {
				return nil, fmt.Errorf("line %d: %s must be text; quote it", lineOf(name), key)
			}
			texts = append(texts, text)
		}
		set(settings, key, strings.Join(texts, ","))
	}
	return settings, nil
}

// maxSlip is how many letters a key may be off, for the right one to be suggested.
const maxSlip = 2

// nearestKey ignores case, as the JSON decoder behind calicoctl does.
func nearestKey(name string) (nearest string, distance int) {
	const longestKey = 40
	name, distance = strings.ToLower(strings.TrimSpace(name)), maxSlip+1
	if len(name) > longestKey {
		return "", distance
	}
	for _, key := range slices.Sorted(maps.Keys(variables)) {
		if d := levenshtein.ComputeDistance(strings.ToLower(key), name); d < distance {
			nearest, distance = key, d
		}
	}
	return nearest, distance
}
