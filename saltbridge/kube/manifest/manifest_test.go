package manifest

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"saltbridge/saltbridge/scalar"
)

const (
	yamlA = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n"
	yamlB = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: b}\n"
	jsonA = `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}`
	jsonB = `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "b"}}`
)

func parse(text string) (Set, error) { return Parse([]File{{Name: "f", Text: text}}) }

func TestStreamsAndListsAsPeopleSaveThem(t *testing.T) {
	for name, c := range map[string]struct {
		text  string
		lines [2]int
	}{
		"stream":          {yamlA + "---\n" + yamlB, [2]int{1, 5}},
		"empty documents": {"---\n# c\n---\n" + yamlA + "...\n--- # c\nnull\n---\n" + yamlB + "---\n", [2]int{4, 11}},
		"joined files":    {strings.ReplaceAll("\ufeff"+yamlA+"---\n\ufeff"+yamlB, "\n", "\r\n"), [2]int{1, 5}},
		"JSON values":     {jsonA + "\n\n\t" + jsonB + "\n", [2]int{1, 3}},
		"JSON documents":  {jsonA + "\n---\n" + jsonB, [2]int{1, 3}},
		"JSON array":      {"[\n\t" + jsonA + ",\n\t" + jsonB + "]", [2]int{2, 3}},
		"List":            {"kind: List\nitems:\n- " + jsonA + "\n- {kind: List, items: [" + jsonB + "]}", [2]int{3, 4}},
		"null items":      {"kind: List\nitems:\n---\n" + yamlA + "---\n" + yamlB, [2]int{4, 8}},
		"list of a kind":  {"apiVersion: v1\nkind: ConfigMapList\nitems:\n- metadata: {name: a, uid: x}\n- metadata: {name: b, labels: }", [2]int{4, 5}},
	} {
		set, err := parse(c.text)
		if err != nil || len(set.Objects) != 2 {
			t.Errorf("%s: got %d objects, %v", name, len(set.Objects), err)
			continue
		}
		for i, object := range set.Objects {
			want := map[string]any{"apiVersion": "v1", "kind": "ConfigMap", "metadata": map[string]any{"name": "ab"[i : i+1]}}
			if diff := cmp.Diff(want, object.Object); diff != "" || object.Place != fmt.Sprintf("f, line %d", c.lines[i]) {
				t.Errorf("%s: at %s: %s", name, object.Place, diff)
			}
		}
	}
}

func TestValuesMeanWhatTheyMeanToKubectl(t *testing.T) {
	set, err := parse("apiVersion: x.io/v1\nkind: AllowList\nmetadata: {name: a}\nitems: [yes, 'yes', Off, 0644, 1.0, 2024-01-02, =]")
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff([]any{true, "yes", false, int64(0o644), int64(1), "2024-01-02", "="}, set.Objects[0].Object["items"]); diff != "" {
		t.Error(diff)
	}
}

func TestAFaultIsPlacedAndNotQuoted(t *testing.T) {
	for text, want := range map[string]string{
		"hunter2":                                "line 5: want an object",
		yamlB + "data: {a: 1, a: hunter2}":       "line 8: the key is already defined",
		yamlB + "data:\n\ta: hunter2":            "line 9: ",
		yamlB + "data: {a: !hunter2 x}":          "line 8: a value starts with !",
		yamlB + "data: {{ hunter2 }}":            "line 8: a key is a map",
		yamlB + "data: {a: .inf}":                "line 5: a number is infinite",
		"apiVersion: v1\nkind: Pod":              "line 5: metadata.name is missing",
		"apiVersion: a/b/hunter2\nkind: Pod":     "line 5: apiVersion is missing",
		"kind: List\nitems:\n- 1":                "line 7: want an object",
		strings.Replace(yamlB, "b}", "../x}", 1): "line 5: metadata.name is not a name",

		strings.Replace(yamlB, "name:", "generateName:", 1):          "line 5: an object with generateName",
		strings.Replace(yamlB, "b}", "b, namespace: 12}", 1):         "line 5: metadata.namespace",
		strings.Replace(yamlB, "b}", "b, labels: {hunter2: on}}", 1): "line 5: a value in metadata.labels is a boolean",
	} {
		_, err := parse(yamlA + "---\n" + text)
		if !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), "f, "+want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestLimits(t *testing.T) {
	sized := func(size int) string { return yamlA + "data: {a: " + strings.Repeat("x", size) + "}\n---\n" }
	if _, err := parse(strings.Repeat(sized(scalar.MaxStreamDocumentSize*3/4), 2)); err != nil {
		t.Errorf("two large documents: %v", err)
	}
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x]\n"
	for i := range 12 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 8))
	}
	for name, text := range map[string]string{
		"document": sized(scalar.MaxStreamDocumentSize + 10_000),
		"text":     strings.Repeat(" ", scalar.MaxStreamSize+1),
		"objects":  strings.Repeat(yamlA+"---\n", MaxObjects+1),
		"depth":    strings.Repeat("[", 300) + strings.Repeat("]", 300),
		"aliases":  bomb,
	} {
		if _, err := parse(text); !errors.Is(err, scalar.ErrLimit) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
