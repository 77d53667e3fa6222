package arg

import (
	"slices"
	"strings"
	"testing"

	"saltbridge/saltbridge/op"
)

type processArgsSample struct {
	Command     Command     `arg:"command"`
	Environment Environment `arg:"environment"`
	Binds       []Mount     `arg:"binds"`
}

func TestCommandArg(t *testing.T) {
	for _, c := range []struct {
		value any
		want  []string
	}{
		{`sh -c 'a && b' "$HOME" '>' #x`, []string{"sh", "-c", "a && b", "$HOME", ">", "#x"}},
		{"\ufeffecho \\\r\n  a\r\n", []string{"echo", "a"}},
		{[]any{"echo a", "", " ; "}, []string{"echo a", "", " ; "}},
		{[]any{}, []string{}},
	} {
		var got Command
		if err := got.DecodeArg(c.value); err != nil || got == nil || !slices.Equal(got, c.want) {
			t.Errorf("%q gave %q, %v; want %q", c.value, got, err, c.want)
		}
	}
}

func TestShellSyntaxInCommandTextIsRefused(t *testing.T) {
	for _, text := range []string{
		"a\nb", "a\r\nb\r\n", "a\rb", "a;b", "a ;", "a&&b", "a||b", "a|b", "a &", "a >file", "a>>file", "a 2>/dev/null", "a &>file",
		"a <file", "a <<END", "a $(b)", "a `b`", "a # b", "a '&&' && b", `a "b";c`, `a \\;b`, "a \\\nb\nc",
	} {
		err := new(Command).DecodeArg("run --password=987654 " + text)
		if err == nil || !strings.Contains(err.Error(), "sh -c '") || strings.Contains(err.Error(), "987654") {
			t.Errorf("%q gave %v", text, err)
		}
	}
	for _, text := range []string{`find -exec a {} \;`, "sh -c 'a\nb'", `sh -c "a \"b\" >$(c)"`, "get 'http://h/?a&b'", "a#b '#' c", "a\n\n"} {
		if err := new(Command).DecodeArg(text); err != nil {
			t.Errorf("%q gave %v", text, err)
		}
	}
}

func TestAValueOfSeveralLinesStaysOneValue(t *testing.T) {
	const key = "-----BEGIN-----\nYQ==\n-----END-----\n"
	for _, value := range []any{[]any{"KEY=" + key}, map[string]any{"KEY": key}, "KEY='" + key + "'"} {
		var got Environment
		if err := got.DecodeArg(value); err != nil || !slices.Equal(got.Pairs(), []string{"KEY=" + key}) {
			t.Errorf("%q gave %q, %v", value, got, err)
		}
	}
}

func TestEnvironmentArgSpellingsAgree(t *testing.T) {
	for _, value := range []any{
		map[string]any{"B": "", "A": " x=y "},
		[]any{"B=", "A= x=y "},
		"\ufeff# settings\r\nB=\r\n\r\nexport A=' x=y '\r\n",
		[]any{map[string]any{"A": " x=y "}, "B=", map[string]any{" B ": ""}},
	} {
		var got Environment
		if err := got.DecodeArg(value); err != nil || !slices.Equal(got.Pairs(), []string{"A= x=y ", "B="}) {
			t.Errorf("%v gave %q, %v", value, got.Pairs(), err)
		}
	}
}

func TestACommaStaysTextWhereItCannotBeginAnEntry(t *testing.T) {
	var got processArgsSample
	err := op.DecodeValue(map[string]any{"command": "cut -d,/ a,b=c", "environment": []any{"A=1,B=2"}, "binds": "/a:/b:ro,z"}, &got)
	if err != nil || got.Command[2] != "a,b=c" || got.Environment["A"] != "1,B=2" || got.Binds[0].Label != "z" {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestProcessArgsNameTheFault(t *testing.T) {
	for want, raw := range map[string]map[string]any{
		`"command[1]": want text, got the number 3; quote it`: {"command": []any{"sleep", int64(3)}},
		"got the boolean true; quote it":                      {"command": true},
		"cannot split":                                        {"command": "echo 'a"},
		"write sh -c":                                         {"command": "echo a > /out/b"},
		"want text for PIN; quote it":                         {"environment": map[string]any{"PIN": int64(987654)}},
		"entry 2 is neither":                                  {"environment": []any{"A=b", "987654"}},
		"A is given twice":                                    {"environment": []any{"A=b", "A=987654"}},
		"a space after each colon":                            {"environment": map[string]any{"PIN:987654": nil}},
		`"environment": a comma`:                              {"environment": "A=1,B=987654"},
		`"binds": a comma`:                                    {"binds": "/p, /q"},
		"line 2 is not KEY=value":                             {"environment": "A=1\n987654"},
		"entry 1 has several lines":                           {"environment": []any{"A=1\nB=987654\n"}},
		"name is empty":                                       {"environment": "=987654"},
		`"binds[1]": cannot read "b"`:                         {"binds": []any{"/a", "b"}},
	} {
		err := op.DecodeValue(raw, &processArgsSample{})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "987654") {
			t.Errorf("%v gave %v, want %q", raw, err, want)
		}
	}
}
