package globs

import (
	"fmt"
	"strings"
	"testing"
)

func TestTextThatReadsAsAList(t *testing.T) {
	for text, advice := range map[string]string{
		"install,loopback":  "[install, loopback]",
		"install, *.md,":    "[install, '*.md']",
		"/bin/a,/bin/{b,c}": "[/bin/a, '/bin/{b,c}']",
		"{a,b}.so":          "",
		"[,.]x":             "",
		`a\,b`:              "",
	} {
		if err := CheckSingle(text); (err == nil) != (advice == "") || !strings.Contains(fmt.Sprint(err), advice) {
			t.Errorf("%s: got %v, want the advice %q", text, err, advice)
		}
	}
}

func TestGlobsThatAreAlwaysWrong(t *testing.T) {
	for glob, wrong := range map[string]bool{"!keep": true, "../x": true, "a/../b": true, `\!x`: false, "a..b": false, "[!a]*": false} {
		if err := Check(glob); (err != nil) != wrong {
			t.Errorf("%s: got %v", glob, err)
		}
	}
}

func TestBelowSource(t *testing.T) {
	for glob, want := range map[string]string{
		"/opt/cni/bin/install":   "/install",
		"//opt/./cni/bin/doc/*/": "/doc/*",
		"/cni/install":           "/install",
		"/opt/cni/bin/":          "**",
		"/opt/cni/binary":        "/opt/cni/binary",
		"/install":               "/install",
		"cni/install":            "cni/install",
	} {
		if got := BelowSource([]string{glob}, []string{"/", "opt/cni/bin/", "/cni"})[0]; got != want {
			t.Errorf("%s: got %s, want %s", glob, got, want)
		}
	}
}

func TestReview(t *testing.T) {
	selected := Selected{
		Source: "/opt/cni/bin", Destination: "/srv/plugins",
		Paths: []string{"doc", "doc/README.md", "install", "loopback", "plugins", "plugins/other"},
	}
	for glob, want := range map[string]string{
		"install,loopback":          "error [install, loopback]",
		"install loopback":          "error [install, loopback]",
		"absent;install":            "error [absent, install]",
		"install|loopback":          "error [install, loopback]",
		"install\nloopback":         "error [install, loopback]",
		"x /opt/cni/bin/install":    "error [x, /opt/cni/bin/install]",
		"opt/cni/bin/install":       `error write "install"`,
		"./bin/doc/":                `error write "doc"`,
		"/usr/bin/loop*":            `error write "loop*"`,
		"/srv/plugins/install":      `error write "install"`,
		"*.md":                      "warning '**/*.md'",
		"/*.md":                     "",
		"absent":                    "",
		"my notes":                  "",
		"*,v":                       "",
		`install\ loopback`:         "",
		"plugins/install":           "",
		"/opt/cni/bin/never-in-any": "",
	} {
		warnings, err := selected.Review([]string{glob})
		kind, advice, _ := strings.Cut(want, " ")
		if (err != nil) != (kind == "error") || (len(warnings) > 0) != (kind == "warning") || !strings.Contains(fmt.Sprint(warnings, err), advice) {
			t.Errorf("%q: got %q and %v, want %s", glob, warnings, err, want)
		}
	}
}
