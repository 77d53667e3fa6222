package kubeconfig

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	apiv1 "k8s.io/client-go/tools/clientcmd/api/v1"

	"saltbridge/saltbridge/scalar"
)

var errNotKubeconfig = errors.New("it is not a kubeconfig: want apiVersion v1 and kind Config, with clusters, users and contexts")

func decode(content []byte) (*api.Config, error) {
	document, err := firstDocument(scalar.Text(content))
	if err != nil {
		return nil, err
	}
	for _, kind := range []string{"cluster", "user", "context"} {
		if err := tidyEntries(document, kind); err != nil {
			return nil, err
		}
	}
	tidied, err := json.Marshal(document)
	if err != nil {
		return nil, errNotKubeconfig
	}
	var mismatch *json.UnmarshalTypeError
	if errors.As(json.Unmarshal(tidied, &apiv1.Config{}), &mismatch) {
		// Field is made of the format's own keys.
		return nil, fmt.Errorf("%s must be %s", mismatch.Field, describeType(mismatch.Type))
	}
	file, err := clientcmd.Load(tidied)
	if err != nil {
		return nil, errNotKubeconfig
	}
	return file, nil
}

// firstDocument parses as kubectl does, which allows repeated keys and any
// size, so that what works there works here. It skips empty documents.
func firstDocument(text string) (map[string]any, error) {
	const lookAhead = 4096
	documents := yaml.NewYAMLOrJSONDecoder(strings.NewReader(text), lookAhead)
	for {
		var document any
		switch err := documents.Decode(&document); {
		case errors.Is(err, io.EOF):
			return map[string]any{}, nil
		case err != nil:
			return nil, syntaxError(text)
		case document == nil:
			continue
		}
		if entries, isMap := document.(map[string]any); isMap {
			return entries, nil
		}
		return nil, errNotKubeconfig
	}
}

// syntaxError has the reader whose errors are safe say where the fault is.
func syntaxError(text string) error {
	parsed, err := scalar.ParseYAML(text)
	if err == nil {
		_, err = parsed.Value()
	}
	if err == nil || errors.Is(err, scalar.ErrLimit) {
		return errors.New("cannot read it as YAML or JSON")
	}
	return err
}

// tidyEntries checks the names in the list of clusters, users or contexts, and
// removes the spaces that pasting leaves in their values.
func tidyEntries(document map[string]any, kind string) error {
	entries, _ := document[kind+"s"].([]any)
	numbers := map[string]int{}
	for i, item := range entries {
		entry, _ := item.(map[string]any)
		name, _ := entry["name"].(string)
		if first, repeated := numbers[name]; repeated {
			return fmt.Errorf("its %ss number %d and %d have the same name; rename or remove one", kind, first, i+1)
		}
		numbers[name] = i + 1
		settings, _ := entry[kind].(map[string]any)
		if err := tidy(settings); err != nil {
			return fmt.Errorf("its %s number %d: %w", kind, i+1, err)
		}
	}
	return nil
}

func tidy(settings map[string]any) error {
	for _, key := range []string{"server", "proxy-url", "token"} {
		if text, isText := settings[key].(string); isText {
			settings[key] = scalar.Trim(text)
		}
	}
	for _, key := range []string{"certificate-authority-data", "client-certificate-data", "client-key-data"} {
		text, isText := settings[key].(string)
		if !isText {
			continue
		}
		text = strings.Join(strings.Fields(text), "")
		if _, err := base64.StdEncoding.DecodeString(text); err != nil {
			return fmt.Errorf("%s is not base64; give it what `base64 -w0` makes of the PEM file", key)
		}
		settings[key] = text
	}
	return nil
}

func describeType(wanted reflect.Type) string {
	switch kind := wanted.Kind(); {
	case kind == reflect.String, wanted == reflect.TypeFor[[]byte]():
		return "text; quote it"
	case kind == reflect.Bool:
		return "true or false, without quotes"
	case kind == reflect.Slice:
		return "a list"
	}
	return "a map"
}
