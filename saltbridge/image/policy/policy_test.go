package policy

import (
	"strings"
	"testing"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/testkit"
)

func TestWhichRulesApply(t *testing.T) {
	for _, c := range []struct{ prefixes, names, want string }{
		{"r.test/team", "r.test/team/app:1", "r.test/team"},
		{"r.test/team", "r.test/team@sha256:" + strings.Repeat("0", 64), "r.test/team"},
		{"r.test/team r.test:5000", "r.test/team-two/app", ""},
		{"r.test r.test/team *", "r.test/team/app", "r.test/team"},
		{"https://R.test:443/team/", "docker://r.TEST:0443/team/app", "https://R.test:443/team/"},
		{"r.test/team/*", "r.test:80/team/app", "r.test/team/*"},
		{"localhost:5000", "[::1]:5000/app", "localhost:5000"},
		{"127.0.0.1:5000", "localhost:05000/app", "127.0.0.1:5000"},
		{"docker.io/library", "busybox", "docker.io/library"},
		{"docker.io/library/busybox", "registry-1.docker.io/busybox", "docker.io/library/busybox"},
		{"busybox", "index.docker.io/library/busybox:1", "busybox"},
		{"calico docker.io/calico", "registry.hub.docker.com/calico/node", "calico docker.io/calico"},
		{"r.test/team", "mirror.test/cache/team/app", "r.test/team"},
		{"r.test mirror.test", "mirror.test/cache/app", "mirror.test r.test"},
		{"r.test *", "mirror.test/cache/app", "r.test"},
		{"r.test *", "rewritten.test/app", "* r.test"},
		{"r.test rewritten.test *", "rewritten.test/app", "rewritten.test r.test"},
		{"r.test *", "other.test/app", "*"},
		{"r.test *", "other.test/app r.test/app", "* r.test"},
		{"r.test *", "oci:/srv/layout", "*"},
		{"r.test *", "oci:/srv/layout r.test/app", "r.test"},
		{"r.test oci:/srv/", "oci-archive:/tmp/../srv/a.tar r.test/app", "oci:/srv/ r.test"},
		{"/srv", "oci:/srv2/layout", ""},
		{"/", "r.test/app", ""},
	} {
		mirror, _ := ParseMirror("r.test", "https://mirror.test/cache")
		policy := Policy{Mirrors: []Mirror{mirror}, Rewrites: []Mirror{{Origin: "r.test", At: "rewritten.test"}}}
		for text := range strings.FieldsSeq(c.prefixes) {
			policy.Rules = append(policy.Rules, Rule{testkit.Must(ParsePrefix(text)), []string{text}})
		}
		var names []image.Reference
		for name := range strings.FieldsSeq(c.names) {
			names = append(names, testkit.Must(image.ParseReference(name)))
		}
		var got []string
		for _, rule := range policy.For(names...) {
			got = append(got, rule.Keys...)
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s for %s: got %q, want %q", c.prefixes, c.names, got, c.want)
		}
	}
}

func TestAPrefixThatCouldNeverMatchIsRefused(t *testing.T) {
	for _, text := range []string{"", "*.r.test", "r.test/app*", "r.test/app:1", "r.test/App", "bob:hunter22@r.test", "oci:relative"} {
		if prefix, err := ParsePrefix(text); err == nil || strings.Contains(err.Error(), "hunter22") {
			t.Errorf("%q: got %q, %v", text, prefix, err)
		}
	}
}
