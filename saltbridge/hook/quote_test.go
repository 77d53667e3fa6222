package hook

import (
	"strconv"
	"strings"
	"testing"
	"unicode"
)

func TestQuoteCommand(t *testing.T) {
	got, err := quoteCommand([]string{"/bin/echo", "a=b", "", ";", `"%n" $HOME\`, "one\ntwo\r"})
	if want := `/bin/echo a=b "" ";" "\"%%n\" $$HOME\\" "one\ntwo\x0d"`; err != nil || got != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
	for _, words := range [][]string{nil, {""}, {"-/bin/false"}, {"+sh"}, {";", "sh"}, {"/opt/$x"}, {"sh", "\xff"}, {"sh", "\uffff"}, {"sh", "\x00"}} {
		if got, err := quoteCommand(words); err == nil {
			t.Errorf("%q became %s", words, got)
		}
	}
}

// The escapes that quoteWord uses mean the same in Go as to systemd.
func FuzzQuoteWord(f *testing.F) {
	for _, seed := range []string{"plain", "", ";", `a\`, "%%n", "${A}$", "\n[Service]\n", "\x7f'\""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, word string) {
		if !carriable(word) {
			t.Skip()
		}
		quoted := quoteWord(word)
		if strings.ContainsFunc(quoted, func(r rune) bool { return r < ' ' || r == unicode.MaxASCII }) ||
			strings.ContainsAny(strings.NewReplacer("%%", "", "$$", "").Replace(quoted), "%$") {
			t.Fatalf("systemd would interpret %q", quoted)
		}
		if quoted == word && word != "" && !strings.ContainsAny(word, ` ;"'\`) {
			return
		}
		back, err := strconv.Unquote(quoted)
		if back = strings.NewReplacer("%%", "%", "$$", "$").Replace(back); err != nil || back != word {
			t.Fatalf("%q came back as %q, %v", word, back, err)
		}
	})
}

func TestEnvironmentFile(t *testing.T) {
	got, err := environmentFile(map[string]string{"B": "", "A": "\"$x\"\n`\\"})
	if want := "A=\"\\\"\\$x\\\"\n\\`\\\\\"\nB=\"\"\n"; err != nil || got != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
	for name, value := range map[string]string{"1A": "secret", "A": "secret\xff"} {
		if _, err := environmentFile(map[string]string{name: value}); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got the error %v", name, err)
		}
	}
}
