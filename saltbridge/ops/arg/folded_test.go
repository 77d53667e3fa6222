package arg

import (
	"strings"
	"testing"
)

func TestAnEnvFileThatYAMLFoldedIsRefused(t *testing.T) {
	for _, text := range []string{"A=planted B=2", "A=planted DB_2=x\n", "A= B=planted", "export A=planted export B=2\n"} {
		if err := new(Environment).DecodeArg(text); err == nil || strings.Contains(err.Error(), "planted") {
			t.Errorf("%q gave %v", text, err)
		}
	}
	for _, value := range []any{"OPTS=-Da=1 -DB=2", "DSN=host=db user=app", "A='1 B=2'\n", []any{"A=1 B=2"}} {
		var got Environment
		if err := got.DecodeArg(value); err != nil || len(got) != 1 {
			t.Errorf("%q gave %v, %v", value, got, err)
		}
	}
}

func TestAnEnvFileOfOneLineNeedsNoLineBreak(t *testing.T) {
	for text, want := range map[string]string{`A="x y"`: "x y", "export A=x": "x", "A='x'": "x", `A="x" y`: `"x" y`} {
		var got Environment
		if err := got.DecodeArg(text); err != nil || got["A"] != want {
			t.Errorf("%s gave %v, %v", text, got, err)
		}
	}
}
