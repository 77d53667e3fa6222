package op

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

type entry struct {
	Image string `arg:"image,required"`
	Token string `arg:"token,secret"`
}

type probe struct {
	Port int `arg:"port"`
}

type shared struct {
	Pull string `arg:"pull" default:"missing" enum:"missing=IfNotPresent|always|never"`
}

type sample struct {
	Name     string            `arg:"name,required,path"`
	Source   []string          `arg:"source"`
	Mode     *Mode             `arg:"mode"`
	Clean    bool              `arg:"clean"`
	Count    int32             `arg:"count"`
	Wait     time.Duration     `arg:"wait"`
	Words    []string          `arg:"words,verbatim"`
	Labels   map[string]string `arg:"labels"`
	Files    []entry           `arg:"files"`
	Override Document          `arg:"override"`
	Probe    probe             `arg:"probe"`
	shared
}

func (s *sample) Validate() error {
	if s.Count == 13 {
		return errors.New("count is unlucky")
	}
	return nil
}

var sampleOperation = Declare(Spec[sample]{
	Info: Info{Function: "sample", Help: "A sample.", Timeout: time.Minute},
	Plan: func(context.Context, *Call, *sample) (*Plan, error) { return &Plan{}, nil },
})

func decodeOne(key string, value any) (*Request, error) {
	raw := map[string]any{"name": "/x"}
	raw[key] = value
	return sampleOperation.Decode(raw)
}

func TestSpellingsOfOneValueDecodeAlike(t *testing.T) {
	for _, test := range []struct {
		key       string
		spellings []any
		want      func(*sample)
	}{
		{"name", []any{"/a/b", "/a/b/", " /a//b\r\n", "\ufeff/a/b"}, func(s *sample) { s.Name = "/a/b" }},
		{"mode", []any{int64(751), "751", "0751", "0o751", " 0751 "}, func(s *sample) { s.Mode = new(Mode(0o751)) }},
		{"mode", []any{int64(4755)}, func(s *sample) { s.Mode = new(Mode(0o4755)) }},
		{"mode", []any{nil, ""}, func(*sample) {}},
		{"clean", []any{true, "yes", "True", "ON", int64(1)}, func(s *sample) { s.Clean = true }},
		{"clean", []any{false, "no", "False", nil}, func(*sample) {}},
		{"count", []any{int64(10), "10", "010", 10.0}, func(s *sample) { s.Count = 10 }},
		{"wait", []any{int64(300), "300", "5m", "5 m", 300.0, "4m60s"}, func(s *sample) { s.Wait = 5 * time.Minute }},
		{"pull", []any{nil, "missing", "IfNotPresent", "ifnotpresent "}, func(*sample) {}},
		{"pull", []any{"Always", "always"}, func(s *sample) { s.Pull = "always" }},
		{"source", []any{"/a", []any{" /a "}}, func(s *sample) { s.Source = []string{"/a"} }},
		{"words", []any{[]any{" a ", ""}}, func(s *sample) { s.Words = []string{" a ", ""} }},
		{"override", []any{map[string]any{"a": "b"}, "a: b", "\ufeffa: b\r\n", `{"a": "b"}`}, func(s *sample) { s.Override = Document{"a": "b"} }},
		{"override", []any{"a/b: 🚀\t\\", "\t{\r\n\t\"a\\/b\": \"\\ud83d\\ude80\\t\\\\\"\r\n}"}, func(s *sample) { s.Override = Document{"a/b": "🚀\t\\"} }},
		{"override", []any{"day: 2026-01-01\n1: x"}, func(s *sample) { s.Override = Document{"day": "2026-01-01", "1": "x"} }},
	} {
		want := &sample{Name: "/x", shared: shared{Pull: "missing"}}
		test.want(want)
		for _, spelling := range test.spellings {
			request, err := decodeOne(test.key, spelling)
			if err != nil {
				t.Errorf("%s=%#v: %v", test.key, spelling, err)
			} else if diff := cmp.Diff(want, request.args, cmp.AllowUnexported(sample{})); diff != "" {
				t.Errorf("%s=%#v:\n%s", test.key, spelling, diff)
			}
		}
	}
}

func TestBadArgumentsAreNamed(t *testing.T) {
	for _, test := range []struct {
		key   string
		value any
		want  string
	}{
		{"sorce", "/a", `unknown argument "sorce"; did you mean "source"?`},
		{"timout", "1", `did you mean "timeout"?`},
		{"files", []any{map[string]any{"imge": "a"}}, `argument "files[0]": has a key that is not among image, token (` + MapAdvice + `); did you mean "image"?`},
		{"probe", map[string]any{"prot": "1"}, `unknown argument "probe.prot"; did you mean "port"?`},
		{"files", []any{map[string]any{"image": "a"}, map[string]any{}}, `argument "files[1].image": required`},
		{"name", nil, `argument "name": required`},
		{"name", "bin/x", `want an absolute path`},
		{"name", "/a\x00", `NUL`},
		{"source", 1.3, `got the number 1.3; quote it`},
		{"source", []any{"/a", " "}, `argument "source[1]": must not be empty`},
		{"labels", map[string]any{"a": false}, `argument "labels.a": want text, got the boolean false; quote it`},
		{"mode", int64(789), `want octal digits`},
		{"mode", "17777", `want octal digits`},
		{"mode", true, `want octal digits`},
		{"clean", "maybe", `want true or false`},
		{"count", 1.5, `want an integer`},
		{"count", int64(1) << 40, `out of range`},
		{"count", int64(13), `count is unlucky`},
		{"pull", "allways", `did you mean "always"?`},
		{"timeout", int64(0), `more than zero`},
		{"timeout", "-5m", `want seconds`},
		{"timeout", "NaN", `want seconds`},
		{"timeout", 1e300, `up to a year`},
		{"override", "- a", `want a map, got a list`},
		{"override", "a: [", `cannot read it as YAML or JSON`},
		{"override", "a: 1\n---\nb: 2", `more than one document`},
		{"override", "a: 1\na: 2", `already defined`},
		{"override", `{"a": 1, "a": 2}`, `already defined`},
		{"labels", map[string]any{"a": "b", "c": nil}, `argument "labels": a key has no value`},
		{"probe", map[string]any{"port:80": nil}, `argument "probe": a key is not a plain name`},
		{"source", "/a,/b", `write a list`},
	} {
		_, err := decodeOne(test.key, test.value)
		if err == nil || !strings.Contains(err.Error(), test.want) || CodeOf(err) != BadArgument {
			t.Errorf("%s=%#v: got %v, want %q", test.key, test.value, err, test.want)
		}
	}
}

func TestSecretsAreCollectedAndNeverQuoted(t *testing.T) {
	request, err := decodeOne("files", map[string]any{"image": "a", "token": "hunter2"})
	if err != nil || !cmp.Equal(request.Secrets, []string{"hunter2"}) {
		t.Errorf("got %v, %v", request, err)
	}
	for _, misplaced := range []any{
		map[string]any{"image": "a", "token": int64(24681357)}, "user:24681357", int64(24681357),
		map[string]any{"image": "a", "token:24681357": nil}, map[string]any{"image": "a", "token": "x", "24681357": nil},
	} {
		if _, err = decodeOne("files", misplaced); err == nil || strings.Contains(err.Error(), "24681357") {
			t.Errorf("%v: got %v", misplaced, err)
		}
	}
}

func TestFingerprintFollowsMeaning(t *testing.T) {
	fingerprint := func(key string, value any) string {
		request, err := decodeOne(key, value)
		if err != nil {
			t.Fatal(err)
		}
		text, err := request.Fingerprint()
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	if fingerprint("pull", "IfNotPresent") != fingerprint("timeout", "1h") {
		t.Error("a default spelled out, or a timeout, changed the fingerprint")
	}
	if fingerprint("pull", "always") == fingerprint("pull", "never") {
		t.Error("an embedded argument is missing from the fingerprint")
	}
}

func TestCommandLineTextStaysText(t *testing.T) {
	for _, test := range []struct {
		key, text string
		want      any
	}{
		{"name", "[a]", "[a]"},
		{"source", "/a", "/a"},
		{"mode", "'0751'", "0751"},
		{"source", `"[a]"`, "[a]"},
		{"source", `"a b" 'c'`, `"a b" 'c'`},
		{"source", `"a": "b"`, `"a": "b"`},
		{"source", `"a" # "b"`, `"a" # "b"`},
		{"source", `"\[a\]"`, `"\[a\]"`},
		{"words", "[1.30, no, 010]", []any{"1.30", "no", "010"}},
		{"labels", "a: 1.30", map[string]any{"a": "1.30"}},
		{"files", `[{"image": "a"}]`, []any{map[string]any{"image": "a"}}},
	} {
		field, _ := sampleOperation.Field(test.key)
		if got, err := field.ParseText(test.text); err != nil || !cmp.Equal(got, test.want) {
			t.Errorf("%s=%s: got %#v, %v", test.key, test.text, got, err)
		}
	}
}

func FuzzArguments(f *testing.F) {
	for _, seed := range []string{"0751", "5m", "[a, {image: b}]", "a: &x [*x]", "? [a]\n: b", "<<: {a: b}"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, field := range sampleOperation.Fields {
			value, err := field.ParseText(text)
			if err == nil {
				_, err = decodeOne(field.Name, value)
			}
			if err != nil && CodeOf(err) != BadArgument && CodeOf(err) != LimitExceeded {
				t.Errorf("%s=%q: %v", field.Name, text, err)
			}
		}
	})
}
