package run

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestSecretsAreMaskedAsProgramsPrintThem(t *testing.T) {
	masker := Secrets{
		Environment: map[string]string{"PASSWORD": `p@ss "word"`, "PIN": "42", "KEY": "first line\n}\nlast line\n", "EMPTY": ""},
		FromFiles:   map[string]string{"DEBUG": "1", "TOKEN": "from-a-file"},
		Stdin:       "typed in\n",
	}.Masker()
	for printed, want := range map[string]string{
		`is p@ss "word".`:                     "is *.",
		`{"password": "p@ss \"word\""}`:       `{"password": "*"}`,
		"db://u:p%40ss%20%22word%22@host":     "db://u:*@host",
		"?p=p%40ss+%22word%22&q":              "?p=*&q",
		"first line\n}\nlast line\n":          "*\n",
		"> first line\r\n> }\r\n> last line":  "> *\r\n> }\r\n> *",
		"42, 1, from-a-file, typed in, typed": "*, 1, *, *, typed",
	} {
		if got := strings.ReplaceAll(masker.Text(printed), Placeholder, "*"); got != want {
			t.Errorf("%q became %q, want %q", printed, got, want)
		}
	}
	err := masker.Error(fmt.Errorf("from-a-file: %w", fs.ErrExist))
	if strings.Contains(err.Error(), "from-a-file") || !errors.Is(err, fs.ErrExist) {
		t.Errorf("got %v", err)
	}
	if none := (Secrets{}).Masker(); none != nil || none.Text("text") != "text" {
		t.Error("a run without secrets is masked")
	}
}

// maskSlowly tries each secret at each offset.
func maskSlowly(text string, secrets []string) string {
	var masked strings.Builder
	hiddenUntil := 0
	for i := range len(text) {
		end := hiddenUntil
		for _, secret := range secrets {
			if strings.HasPrefix(text[i:], secret) {
				end = max(end, i+len(secret))
			}
		}
		switch {
		case end <= i:
			masked.WriteByte(text[i])
		case hiddenUntil <= i:
			masked.WriteString(Placeholder)
		}
		hiddenUntil = end
	}
	return masked.String()
}

func TestMaskingDoesNotDependOnTheWrites(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	word := func(length int) string {
		letters := make([]byte, length)
		for i := range letters {
			letters[i] = "ab\xff"[random.IntN(3)]
		}
		return string(letters)
	}
	for range 5000 {
		text, secrets := word(random.IntN(60)), []string{word(1 + random.IntN(6)), word(2 + random.IntN(4)), word(3)}
		var got strings.Builder
		writer := NewMasker(secrets).Writer(&got)
		for rest := text; rest != ""; {
			written, err := writer.Write([]byte(rest[:min(len(rest), random.IntN(8))]))
			if err != nil {
				t.Fatal(err)
			}
			rest = rest[written:]
		}
		if err, want := writer.Close(), maskSlowly(text, secrets); err != nil || got.String() != want {
			t.Fatalf("%q without %q became %q, %v; want %q", text, secrets, got.String(), err, want)
		}
	}
}

func TestAnEndlessSecretIsNotHeldInMemory(t *testing.T) {
	var got strings.Builder
	writer := &maskWriter{masker: NewMasker([]string{"aaaa"}), out: &got}
	for range 1000 {
		if _, err := writer.Write([]byte("aaaaaaa")); err != nil {
			t.Fatal(err)
		}
	}
	if writer.held.Len() > 4 || len(writer.secret) > 1 || got.String() != Placeholder {
		t.Errorf("holds %d bytes and %d spans, and wrote %q", writer.held.Len(), len(writer.secret), got.String())
	}
}
