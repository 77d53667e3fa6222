package staticpod

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// podWith returns a manifest whose one container also has these keys.
func podWith(keys string) string {
	return "apiVersion: v1\nkind: Pod\nmetadata: {name: p}\nspec:\n  containers:\n  - {name: c, image: i, " + keys + "}\n"
}

func mustParse(t *testing.T, text string) *Manifest {
	t.Helper()
	m, err := Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestSpellingsOfOnePodAreNoChange(t *testing.T) {
	plain := mustParse(t, podWith("tty: true"))
	stamped, _, err := plain.stamped()
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{
		string(stamped),
		podWith("tty: yes, resources: {}, args: []") + "status: {}\n",
		"\ufeff# comment\r\n---\r\n" + strings.ReplaceAll(podWith("tty: true"), "\n", "\r\n") + "---\r\n",
		strings.Replace(podWith("tty: true"), "name: p", "name: p, namespace: default, creationTimestamp: null", 1),
	} {
		if fields := compare(plain, mustParse(t, text)).Fields; len(fields) > 0 {
			t.Errorf("%v differ in\n%s", fields, text)
		}
	}
}

func TestAFieldOfALaterKubernetesCountsAndIsKept(t *testing.T) {
	old, wanted := mustParse(t, podWith("later: 1")), mustParse(t, podWith("later: 2"))
	if diff := cmp.Diff([]string{"spec.containers[0].later"}, compare(old, wanted).Fields); diff != "" {
		t.Error(diff)
	}
	if content, _, _ := wanted.stamped(); !strings.Contains(string(content), "later: 2") {
		t.Errorf("lost in\n%s", content)
	}
}

func TestFaultsAreNamedWithoutValues(t *testing.T) {
	for text, want := range map[string]string{
		"":                                   "not a map",
		"kind: Deployment\napiVersion: v1":   "kind Pod",
		podWith("") + "---\n" + podWith(""):  "more than one document",
		podWith("env: [{value: 31337}]"):     "must be text",
		podWith("env: {A: 31337}"):           "wrong type",
		podWith("env: [{value: *31337}]"):    "alias",
		podWith("volumeMounts: [{name: v}]"): "not in spec.volumes",
		strings.Replace(podWith(""), "name: p", "name: p, uid: u", 1): "metadata.uid",
	} {
		m, err := Parse(text)
		if err == nil {
			err = m.checkWritable()
		}
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "31337") {
			t.Errorf("want %q, got %v for\n%s", want, err, text)
		}
	}
}

func TestChangesShowNoSecret(t *testing.T) {
	old := mustParse(t, podWith("args: [--token=hunter1], env: [{name: A, value: hunter1}]"))
	wanted := mustParse(t, podWith("args: [--token=hunter2], env: [{name: A, value: hunter2,hunter3}]"))
	shown := fmt.Sprint(compare(old, wanted), wanted.unknown)
	if strings.Contains(shown, "hunter") || !strings.Contains(shown, "token:changed") {
		t.Error(shown)
	}
}

func TestALogIsMaskedAcrossItsParts(t *testing.T) {
	m := mustParse(t, podWith("args: [--db=pg://u:hunter2@h, --client-secret, hunter3], env: [{name: A, value: hunter1}]"))
	entries := "t stdout F ter1 was cut\nt stdout P a hun\nt stderr F hunter2 hunter3\nt stdout F ter1 b\n"
	if got := lastLines(entries, true, maskerOf(m)); got != "<redacted> <redacted>\na <redacted> b" {
		t.Errorf("%q", got)
	}
}

func TestFlagEdits(t *testing.T) {
	edit := FlagEdit{Set: map[string][]string{"a": {"true"}}, Remove: []string{"r"}}
	for given, want := range map[string]string{
		"command: [x, --a=1, --b]":                 "[x --a=true --b] []",
		"command: [x, --a, '-1', --b, -a=2]":       "[x --a=true --b] []",
		"command: [x, --a, --ab=1]":                "[x --a --ab=1] []",
		"command: [x, --r=1, --r, v, --rr]":        "[x --rr --a=true] []",
		"command: [x]":                             "[x --a=true] []",
		"command: [x, --r], args: [v, --b=1, pos]": "[x] [--b=1 --a=true pos]",
		"command: [x], args: [--a=1]":              "[x] [--a=true]",
		"args: [--b=1]":                            "[] [--b=1 --a=true]",
		"command: [x, '--', --r]":                  "[x --a=true -- --r] []",
	} {
		edited, err := edit.applyTo(mustParse(t, podWith(given)))
		if err != nil {
			t.Fatal(err)
		}
		if container := edited.pod.Spec.Containers[0]; fmt.Sprint(container.Command, container.Args) != want {
			t.Errorf("%s: got %v %v, want %s", given, container.Command, container.Args, want)
		}
	}
	if _, err := edit.applyTo(mustParse(t, podWith("command: [/bin/sh, -ec, 'exec x --a=1']"))); err == nil {
		t.Error("a script was edited")
	}
}
