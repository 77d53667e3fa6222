package run

import (
	"maps"
	"strings"
	"testing"
)

func TestParseEnvFile(t *testing.T) {
	text := "\ufeff# A comment\r\n\r\n  export A = b c  \r\nEMPTY=\nURL=x://u:p#1@h/?a=b,c=$d\nLAST=1\nLAST=2\n" +
		`SINGLE=' a \n # "b" ' # why` + "\n" + `DOUBLE="a\n\"b\" \\n \$c \d"` + "\nLINES='a\r\nB=c'"
	want := map[string]string{
		"A": "b c", "EMPTY": "", "URL": "x://u:p#1@h/?a=b,c=$d", "LAST": "2",
		"SINGLE": ` a \n # "b" `, "DOUBLE": "a\n" + `"b" \n $c \d`, "LINES": "a\nB=c",
	}
	if got, err := ParseEnvFile(text); err != nil || !maps.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestParseEnvFileNamesTheLineAndShowsNoneOfIt(t *testing.T) {
	for text, want := range map[string]string{
		"A='1\n2'\n\nhunter2": "line 4 is not KEY=value",
		"=hunter2":            "line 1 is not KEY=value",
		"A: hunter2":          "line 1 is not KEY=value",
		"A=1\nB=\"hunter2":    "line 2 opens a quote",
		"A='hunter2'x":        "line 1 opens a quote",
		"A=hunter2 # why":     "line 1 has a #",
		"A= # hunter2":        "line 1 has a #",
		"A=hunter2\x00":       "NUL",
	} {
		if _, err := ParseEnvFile(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave %v, want %q", text, err, want)
		}
	}
}
