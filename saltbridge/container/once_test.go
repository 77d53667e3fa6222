package container

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestOnceRemembersAndForgets(t *testing.T) {
	once := Once{Dir: filepath.Join(t.TempDir(), "once"), Key: []byte("key")}
	if err := once.Forget("a"); err != nil {
		t.Fatal(err)
	}
	if err := once.Remember("a", "job-1"); err != nil {
		t.Fatal(err)
	}
	if got, err := once.Lookup("a"); err != nil || got == nil || got.Job != "job-1" {
		t.Errorf("after Remember: %+v, %v", got, err)
	}
	if err := once.Forget("a"); err != nil {
		t.Fatal(err)
	}
	if got, err := once.Lookup("a"); err != nil || got != nil {
		t.Errorf("after Forget: %+v, %v", got, err)
	}
}

func TestTokenDependsOnTheKeyAndOnEachPart(t *testing.T) {
	tokens := map[string]bool{}
	for _, run := range [][3]string{{"k", "a", "b"}, {"k", "a", "b"}, {"other", "a", "b"}, {"k", "ab", ""}} {
		token, err := Once{Key: []byte(run[0])}.Token(run[1], run[2])
		if err != nil {
			t.Fatal(err)
		}
		tokens[token] = true
	}
	if len(tokens) != 3 {
		t.Errorf("got %d different tokens, want 3", len(tokens))
	}
	if _, err := (Once{}).Token("a"); err == nil {
		t.Error("a token was made without a key")
	}
}

func TestOnceRefusesWhatItCannotRead(t *testing.T) {
	once := Once{Dir: t.TempDir()}
	for text, want := range map[string]string{`{"format":2}`: "newer saltbridge", `{`: "a.json"} {
		if err := os.WriteFile(once.path("a"), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := once.Lookup("a"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", text, err, want)
		}
	}
}

// Tokens are stored: if this one changes, every host runs its containers again.
func TestTokenSurvivesANewArgument(t *testing.T) {
	const want = "95fc85c255c53659dfdce6f61fda1261589cc3af7a0ad2bc2a6b4bf313d72b25"
	for _, part := range []any{Spec{Image: "a", Command: []string{"b"}}, &struct {
		Spec
		Added string
	}{Spec: Spec{Image: "a", Command: []string{"b"}}}} {
		if got, err := (Once{Key: []byte("k")}).Token(part); err != nil || got != want {
			t.Errorf("%+v has the token %s, %v", part, got, err)
		}
	}
}
