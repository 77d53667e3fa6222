package registry

import (
	"fmt"
	"strings"
	"testing"

	"saltbridge/saltbridge/image"
)

func TestWhichKeysApply(t *testing.T) {
	for _, c := range []struct{ keys, reference, want string }{
		{"r.test/apps/tool r.test/infra/tool", "r.test/infra/tool", "r.test/infra/tool"},
		{"r.test r.test/apps r.test/apps/tool", "r.test/apps/tool", "r.test/apps/tool r.test/apps r.test"},
		{"r.test/apps", "r.test/apps-private/tool", ""},
		{"https://r.test/v2/apps/ https://r.test/v1/", "r.test/apps/tool", "https://r.test/v2/apps/ https://r.test/v1/"},
		{"https://r.test/api/docker", "r.test/tool", "https://r.test/api/docker"},
		{"https://r.test/apps r.test", "r.test/infra/tool", "r.test"},
		{"https://r.test r.test *.test", "r.test/tool", "r.test https://r.test *.test"},
		{"*.test *.r.test:5000 r.test", "a.r.test/tool", ""},
		{"*.r.test:5000", "a.r.test:5000/tool", "*.r.test:5000"},
		{"https://index.docker.io/v1/ docker.io/library", "busybox", "docker.io/library https://index.docker.io/v1/"},
		{"[::1]:5000 [::2]:5000", "[::1]:5000/tool", "[::1]:5000"},
	} {
		entries := map[string]bool{}
		for key := range strings.FieldsSeq(c.keys) {
			entries[key] = true
		}
		if got := strings.Join(keysFor(entries, nameOf(queryFor(c.reference).Reference), wholeSegments), " "); got != c.want {
			t.Errorf("%s for %s: got %q, want %q", c.keys, c.reference, got, c.want)
		}
	}
}

func TestTheLongestPathsLoginIsTheOneSent(t *testing.T) {
	images := newStore(t)
	images.push(t, "infra/tool:v1")
	site, source := serve(t, images, wantsPassword), newSource()
	wrong := Login{Credentials: image.Credentials{Username: "bob", Password: planted}}.Basic()
	config := fmt.Sprintf(`{"auths": {"%s": {"auth": %q}, "%[1]s/apps/tool": {"auth": %[2]q}, "%[1]s/infra/tool": {"auth": %[3]q}}}`,
		site.host(), wrong, Login{Credentials: right}.Basic())
	source.DockerConfig = writeFile(t, config, t.TempDir(), "config.json")
	wantImage(t, source, queryFor(site.host()+"/infra/tool:v1"), images)
	for _, r := range site.requests("") {
		if r.Header.Get("Authorization") == "Basic "+wrong {
			t.Error("another path's login was sent")
		}
	}
}
