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
	lineNumber = regexp.MustCompile(`line \d+`)
	plainKey   = regexp.MustCompile(`^\w{1,40}$`)
)

// parseFile reads calicoctl.cfg in the v1 or the v3 format. Its errors quote
// no value, and none of the YAML parser's words: either could be a password.
func parseFile(text []byte) (map[string]string, error) {
	var file struct {
		APIVersion string               `yaml:"apiVersion"`
		Kind       string               `yaml:"kind"`
		Spec       map[string]yaml.Node `yaml:"spec"`
		Metadata   yaml.Node            `yaml:"metadata"`
		Strays     map[string]yaml.Node `yaml:",inline"`
	}
	if err := yaml.Unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), &file); err != nil {
		where := cmp.Or(lineNumber.FindString(err.Error()), "its start")
		return nil, fmt.Errorf("it is not YAML or JSON with apiVersion, kind and spec, each key once (near %s)", where)
	}
	settings := map[string]string{}
	for name, node := range file.Spec {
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
	if !strings.EqualFold(strings.TrimSpace(file.Kind), "CalicoAPIConfig") {
		return nil, errors.New("its kind must be CalicoAPIConfig")
	}
	// Without its settings, the file would seem to name the Kubernetes datastore.
	for _, node := range file.Strays {
		return nil, fmt.Errorf("near line %d: only apiVersion, kind, metadata and spec may be at the top; indent the settings under spec", node.Line)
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

// knownKey ignores case, as the JSON decoder behind calicoctl does.
func knownKey(name string) (string, bool) {
	for key := range variables {
		if strings.EqualFold(key, strings.TrimSpace(name)) {
			return key, true
		}
	}
	return "", false
}
