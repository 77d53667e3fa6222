package scalar

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func read(text string) (any, error) {
	document, err := ParseYAML(text)
	if err != nil {
		return nil, err
	}
	return document.Value()
}

func TestADocumentAsPeopleSaveItReadsAsTheCleanOne(t *testing.T) {
	want := map[string]any{"a": int64(1), "b": []any{"x", true}}
	for _, text := range []string{
		"a: 1\nb: [x, true]",
		"---\na: 1\nb: [x, true]\n",
		"a: 1\nb: [x, true]\n---\n",
		"a: 1\nb: [x, true]\n---\n# the end\n---\n...\n",
		"# Source: a chart\n---\na: 1\nb: [x, true]\n",
		"---\n# Source: a chart\n---\na: 1\nb: [x, true]\n",
		"\ufeffa: 1\r\nb: [x, true]\r\n---\r\n",
		"\xff\xfe" + strings.Join(strings.Split("a: 1\r\nb: [x, true]\r\n", ""), "\x00") + "\x00",
		"{\n\t\"a\": 1,\n\t\"b\": [\"x\", true]\n}",
		"<<: [{a: 1}, {a: 2, b: no}]\nb: [x, true]",
		"a: 1\n<<: {a: 2, b: [x, true]}",
	} {
		if got, err := read(text); err != nil || !cmp.Equal(got, want) {
			t.Errorf("%q: got %#v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "# nothing\n", "---\n", "---\n---\n"} {
		if got, err := read(text); got != nil || err != nil {
			t.Errorf("%q: got %#v, %v", text, got, err)
		}
	}
}

func TestErrorsNameTheCauseAndQuoteNothing(t *testing.T) {
	for text, want := range map[string]string{
		"{password: *PLANTED}":             "starts with *",
		"password: &PLANTED":               "starts with &",
		"password: !PLANTED":               "starts with !",
		"password: !PLANTED more":          "starts with !",
		"password: @PLANTED":               "needs quotes",
		"password: !!int PLANTED":          "does not fit its tag",
		"password: !!binary PLANTED!":      "does not fit its tag",
		"a: b\npassword: PLANTED: x":       "line 2: a value holds a colon",
		"password: 'PLANTED":               "a quote is not closed",
		`password: "PLANTED\q"`:            "use single quotes",
		"{a: x,PLANTED, b: x,PLANTED}":     "already defined",
		"password: {{PLANTED}}":            "a key is a map",
		"password: &PLANTED [*PLANTED]":    "nesting",
		"<<: PLANTED":                      "takes a map",
		"a: PLANTED\n---\nb: PLANTED":      "line 3: there is more than one document",
		"a: 1\n---\npassword: *PLANTED":    "starts with *",
		"password: PLANTED\xff":            "not UTF-8",
		"password: 18446744073709551615\n": "too large",
	} {
		if _, err := read(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "PLANTED") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestRepeatedKeysGetOneShortError(t *testing.T) {
	_, err := read(strings.Repeat("metadata: {}\nspec: {}\n", 1000))
	if err == nil || err.Error() != "line 3: the key is already defined, at line 1" {
		t.Errorf("got %.200v", err)
	}
}

func TestLimits(t *testing.T) {
	list := func(entries int) string { return "[" + strings.Repeat("a,", entries) + "]" }
	if _, err := read(list(MaxWidth)); err != nil {
		t.Errorf("at the limit: %v", err)
	}
	doubling := "a0: &a0 x\n"
	for i := range 25 {
		doubling += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for name, text := range map[string]string{
		"width":      list(MaxWidth + 1),
		"size":       strings.Repeat("#", MaxYAMLSize+1),
		"depth":      strings.Repeat("[", MaxDepth+1) + strings.Repeat("]", MaxDepth+1),
		"aliases":    doubling,
		"long alias": "a: &a " + strings.Repeat("x", 100_000) + "\nb: [" + strings.Repeat("*a,", 100) + "]",
	} {
		if _, err := read(text); !errors.Is(err, ErrLimit) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if err := CheckWidth(map[string]any{"a": []any{make([]any, MaxWidth+1)}}); !errors.Is(err, ErrLimit) {
		t.Errorf("a wide list in a value: got %v", err)
	}
}

func FuzzYAML(f *testing.F) {
	for _, seed := range []string{"a: PLANTED", "{a: *PLANTED}", "? [PLANTED]\n: b", "<<: {a: !PLANTED b}", "--- &PLANTED\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := read(text); err != nil && (strings.Contains(err.Error(), "PLANTED") || len(err.Error()) > 200) {
			t.Errorf("%q: %v", text, err)
		}
	})
}
