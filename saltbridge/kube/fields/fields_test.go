package fields

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"
)

func read(t *testing.T, text string) (value map[string]any) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

const (
	live = `{size: 1, defaulted: 2, selector: {a: x, b: x}, ports: [{port: 80, protocol: TCP, name: web}]}`
	ours = `{"f:size": {}, "f:selector": {}, "f:ports": {'k:{"port":80,"protocol":"TCP"}': {".": {}, "f:port": {}, "f:name": {}}}}`
)

func TestOnlyTheSameFieldsAndValuesAreSettled(t *testing.T) {
	for wanted, settled := range map[string]bool{
		`{size: 1, selector: {a: x, b: x}, ports: [{port: 80, name: web}]}`:               true,
		`{size: 2, selector: {a: x, b: x}, ports: [{port: 80, name: web}]}`:               false,
		`{selector: {a: x, b: x}, ports: [{port: 80, name: web}]}`:                        false,
		`{defaulted: 2, selector: {a: x, b: x}, ports: [{port: 80, name: web}]}`:          false,
		`{size: 1, selector: {a: x}, ports: [{port: 80, name: web}]}`:                     false,
		`{size: 1, selector: {a: x, b: x}, ports: [{port: 80}]}`:                          false,
		`{size: 1, selector: {a: x, b: x}, ports: []}`:                                    false,
		`{size: 1, selector: {a: x, b: x}, ports: [{port: 80, name: web}, {port: 81}]}`:   false,
		`{size: 1, selector: {a: x, b: x}, ports: [{port: 80, name: web, protocol: UD}]}`: false,
	} {
		if got := Settled(read(t, wanted), read(t, live), read(t, ours)); got != settled {
			t.Errorf("%s: got %v", wanted, got)
		}
	}
}

func TestMergeRemovesWhatOnlyWeOwned(t *testing.T) {
	for _, c := range []struct{ wanted, others, merged string }{
		{`{selector: {a: x}}`, `{}`, `{defaulted: 2, selector: {a: x}}`},
		{`{ports: [{port: 80}]}`, `{"f:size": {}}`, `{size: 1, defaulted: 2, ports: [{port: 80, protocol: TCP}]}`},
		{`{ports: [{port: 81}]}`, `{}`, `{defaulted: 2, ports: [{port: 81}]}`},
	} {
		got := Merge(read(t, c.wanted), read(t, live), read(t, ours), read(t, c.others))
		if diff := cmp.Diff(read(t, c.merged), got); diff != "" {
			t.Errorf("%s: %s", c.wanted, diff)
		}
	}
}

func TestDiffNamesEachField(t *testing.T) {
	got := Diff(
		read(t, `{same: 1, labels: {a.b/c: x}, args: [a], env: [{name: A, value: x}, {name: B}]}`),
		read(t, `{same: 1, emptyDir: {}, args: [a, b], env: [{name: B}, {name: A, value: z}]}`),
	)
	want := Changes{
		"labels[a.b/c]": {Old: "x"},
		"emptyDir":      {New: map[string]any{}},
		"args":          {[]any{"a"}, []any{"a", "b"}},
		"env[A].value":  {"x", "z"},
		"env (order)":   {[]string{"A", "B"}, []string{"B", "A"}},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
