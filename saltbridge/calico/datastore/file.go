package datastore

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"gopkg.in/yaml.v3"
)

var (
	lineNumber  = regexp.MustCompile(`line \d+`)
	plainKey    = regexp.MustCompile(`^\w{1,40}$`)
	beforeValue = regexp.MustCompile(`(?m)^[ \x{a0}]*(?:\w+[ \x{a0}]*:[ \x{a0}]*)?`)
)

// document is the top of calicoctl.cfg.
type document struct {
	APIVersion, Kind string
	Spec             map[string]yaml.Node
}

// parseFile reads calicoctl.cfg in the v1 or the v3 format. Its errors quote
// no value, and none of the YAML parser's words: either could be a password.
func parseFile(text []byte) (map[string]string, error) {
	file, err := parseDocument(text)
	if err != nil {
		return nil, err
	}
	if !strings.EqualFold(strings.TrimSpace(file.Kind), "CalicoAPIConfig") {
		return nil, errors.New("its kind must be CalicoAPIConfig")
	}
	settings, err := parseSpec(file.Spec)
	if err != nil {
		return nil, err
	}
	switch strings.TrimSpace(file.APIVersion) {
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

func parseDocument(text []byte) (file document, err error) {
	malformed := func(err error) error {
		where := cmp.Or(lineNumber.FindString(err.Error()), "its start")
		return fmt.Errorf("it is not YAML or JSON with apiVersion, kind and spec, each key once (near %s)", where)
	}
	// Text that was copied from a web page has no-break spaces.
	text = beforeValue.ReplaceAllFunc(bytes.TrimPrefix(text, []byte("\ufeff")), func(start []byte) []byte {
		return bytes.ReplaceAll(start, []byte("\u00a0"), []byte(" "))
	})
	var top map[string]yaml.Node
	if err := yaml.Unmarshal(text, &top); err != nil {
		return file, malformed(err)
	}
	fields := map[string]any{"apiversion": &file.APIVersion, "kind": &file.Kind, "metadata": new(yaml.Node), "spec": &file.Spec}
	for name, node := range top {
		field := fields[strings.ToLower(name)]
		// Without its settings, the file would seem to name the Kubernetes datastore.
		if field == nil {
			return file, fmt.Errorf("near line %d: only apiVersion, kind, metadata and spec may be at the top, once each; indent the settings under spec", node.Line)
		}
		delete(fields, strings.ToLower(name))
		if err := node.Decode(field); err != nil {
			return file, malformed(err)
		}
	}
	return file, nil
}

func parseSpec(spec map[string]yaml.Node) (map[string]string, error) {
	settings := map[string]string{}
	for name, node := range spec {
		key, known := knownKey(name)
		switch {
		case !known && plainKey.MatchString(name):
			return nil, fmt.Errorf("line %d: the key %q is unknown", node.Line, name)
		case !known:
			return nil, fmt.Errorf("line %d: the key is unknown; is a space missing after its colon?", node.Line)
		case settings[key] != "":
			return nil, fmt.Errorf("%s is given twice", key)
		}
		var values []string
		if node.Decode(&values) != nil || key != "etcdEndpoints" {
			values = make([]string, 1)
			if node.Decode(&values[0]) != nil {
				return nil, fmt.Errorf("line %d: %s must be text; quote it", node.Line, key)
			}
		}
		set(settings, key, strings.Join(values, ","))
	}
	return settings, nil
}

// knownKey ignores case, as the JSON decoder behind calicoctl does.
func knownKey(name string) (string, bool) {
	for key := range variables {
		if strings.EqualFold(key, strings.TrimSpace(name)) {
			return key, true
		}
	}
	return "", false
}
