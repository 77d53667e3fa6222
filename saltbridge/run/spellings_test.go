package run

import (
	"encoding/json"
	"net/url"
	"strings"
	"testing"
)

func TestEachCommonEncodersSpellingIsMasked(t *testing.T) {
	const password = `a<b&c"é'd/e f!=~😀`
	masker := Secrets{Environment: map[string]string{"PASSWORD": password}}.Masker()
	inGo, err := json.Marshal(password)
	if err != nil {
		t.Fatal(err)
	}
	for encoder, printed := range map[string]string{
		"Go's JSON":          strings.Trim(string(inGo), `"`),
		"Go's URL":           strings.TrimPrefix(url.UserPassword("", password).String(), ":"),
		"Go's query":         url.QueryEscape(password),
		"JSON.stringify":     `a<b&c\"é'd/e f!=~😀`,
		"json.dumps":         `a<b&c\"\u00e9'd/e f!=~\ud83d\ude00`,
		"json_encode":        `a<b&c\"\u00e9'd\/e f!=~\ud83d\ude00`,
		"Gson":               `a\u003cb\u0026c\"é\u0027d/e f!\u003d~😀`,
		"urllib's quote":     `a%3Cb%26c%22%C3%A9%27d/e%20f%21%3D~%F0%9F%98%80`,
		"encodeURIComponent": `a%3Cb%26c%22%C3%A9'd%2Fe%20f!%3D~%F0%9F%98%80`,
		"a form":             `a%3Cb%26c%22%C3%A9%27d%2Fe+f%21%3D%7E%F0%9F%98%80`,
		"repr":               `a<b&c"é\'d/e f!=~😀`,
		"SQL":                `a<b&c"é''d/e f!=~😀`,
		"bash -x":            `a<b&c"é'\''d/e f!=~😀`,
		"ash -x":             `a<b&c"é'"'"'d/e f!=~😀`,
	} {
		if got := masker.Text(printed); got != Placeholder {
			t.Errorf("%s: got %s", encoder, got)
		}
	}
}

func TestThePasswordInASecretURLIsMaskedByItself(t *testing.T) {
	masker := Secrets{FromFiles: map[string]string{
		"DATABASE_URL": "postgres://app:hunter%402@db.example.com:5432/app",
		"CACHE_URL":    "redis://:100%sure%@cache",
		"HOME_PAGE":    "https://example.com:8443/users/@someone",
	}}.Masker()
	got := masker.Text("app, hunter%402, hunter@2, 100%sure%, db.example.com, 8443")
	if want := "app, *, *, *, db.example.com, 8443"; strings.ReplaceAll(got, Placeholder, "*") != want {
		t.Errorf("got %s", got)
	}
}
