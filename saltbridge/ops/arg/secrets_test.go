package arg

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"saltbridge/saltbridge/op"
)

func TestSecretArgsNeverShowAValue(t *testing.T) {
	for _, raw := range []map[string]any{
		{"secret_environment": map[string]any{"PIN": int64(987654)}},
		{"secret_environment": map[string]any{"PIN:987654": nil}},
		{"secret_environment": map[string]any{"PIN": "12", "987654": nil}},
		{"secret_environment": map[string]any{"PIN": []any{"987654"}}},
		{"secret_environment": map[string]any{"PIN=987654": "a"}},
		{"secret_environment": "987654"},
		{"stdin": int64(987654)},
		{"stdin": []any{"987654"}},
	} {
		if err := op.DecodeValue(raw, &SecretArgs{}); err == nil || strings.Contains(err.Error(), "987654") {
			t.Errorf("%v gave %v", raw, err)
		}
	}
}

func TestEnvFilesAreReadInOrderAndArgumentsWin(t *testing.T) {
	dir := t.TempDir()
	file := func(name, text string) string {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	args := SecretArgs{
		EnvFile:           []string{file("a", "A=1\nB=1\nC=1\nD=1"), file("utf-16", "\xff\xfeB\x00=\x002\x00")},
		SecretEnvironment: Environment{"C": "3"},
	}
	secrets, _, err := args.ReadSecrets(&op.Call{}, Environment{"D": "4"})
	if want := (map[string]string{"A": "1", "B": "2", "C": "3"}); err != nil || !maps.Equal(secrets.Variables(), want) {
		t.Errorf("got %v, %v", secrets.Variables(), err)
	}
	if err := args.CheckSecrets(Environment{"C": "4"}); err == nil {
		t.Error("a variable may be both plain and secret")
	}

	pipe := filepath.Join(dir, "pipe")
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{
		dir + "/absent": "does not exist", dir: "not a regular file", pipe: "not a regular file", file("bad", "A=1\n987654"): "line 2",
	} {
		_, _, err := (&SecretArgs{EnvFile: []string{path}}).ReadSecrets(&op.Call{}, nil)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(strings.ReplaceAll(err.Error(), dir, ""), "987654") {
			t.Errorf("%s gave %v, want %q", path, err, want)
		}
	}
}
