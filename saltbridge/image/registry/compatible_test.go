package registry

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/containerd/containerd/v2/core/remotes/docker"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/keychain"
)

// sendsOn redirects every request to a site, under the repository's other name.
func sendsOn(to *site, from, name string) fault {
	return func(w http.ResponseWriter, r *http.Request, n int) bool {
		return answer(307, "Location", to.URL+strings.Replace(r.URL.Path, from, name, 1))(w, r, n)
	}
}

// tokenWith challenges with the given parameters, and lets in a token for tools.
func tokenWith(parameters string, reply map[string]any) fault {
	return func(w http.ResponseWriter, r *http.Request, n int) bool {
		switch {
		case r.URL.Path != "/token":
			return r.Header.Get("Authorization") != "Bearer good" &&
				answer(401, "WWW-Authenticate", `Bearer realm="http://`+r.Host+`/token"`+parameters)(w, r, n)
		case !slices.Contains(r.URL.Query()["scope"], "repository:tools:pull"), r.URL.Query().Has("service"):
			return answer(400)(w, r, n)
		}
		return json.NewEncoder(w).Encode(reply) == nil
	}
}

// Each server here is first shown to be one that containerd's own client reads.
func TestWhatContainerdReadsIsRead(t *testing.T) {
	images := newStore(t)
	good := map[string]any{"token": "good"}
	compressing := func(w http.ResponseWriter, r *http.Request, _ int) bool {
		if r.Method == http.MethodHead || r.Header.Get("Accept-Encoding") == "identity" {
			return false
		}
		whole := httptest.NewRecorder()
		images.ServeHTTP(whole, r)
		w.Header().Set("Content-Encoding", "gzip")
		zipper := gzip.NewWriter(w)
		must(zipper.Write(whole.Body.Bytes()))
		return zipper.Close() == nil
	}
	for name, f := range map[string]fault{
		"a redirect to an anonymous token": sendsOn(serve(t, images, tokenWith(`,scope="repository:tools:pull"`, good)), "", ""),
		"a challenge without a scope":      tokenWith("", good),
		"a challenge with another scope":   tokenWith(`,scope="aws"`, good),
		"two tokens":                       tokenWith("", map[string]any{"token": "other", "access_token": "good"}),
		"compression on the way":           compressing,
		"no HEAD": func(w http.ResponseWriter, r *http.Request, n int) bool {
			return r.Method == http.MethodHead && answer(405)(w, r, n)
		},
		"no digest in the answer to HEAD": func(w http.ResponseWriter, r *http.Request, n int) bool {
			return r.Method == http.MethodHead && answer(200)(w, r, n)
		},
	} {
		t.Run(name, func(t *testing.T) {
			reference := serve(t, images, f).host() + "/tools:v1"
			theirs := docker.NewResolver(docker.ResolverOptions{})
			if _, root, err := theirs.Resolve(t.Context(), reference); err != nil || root.Digest != images.digest {
				t.Fatalf("containerd got %s, %v", root.Digest, err)
			}
			wantImage(t, newSource(), queryFor(reference), images)
		})
	}
}

func TestEachHostOfARedirectGetsOnlyItsOwnLogin(t *testing.T) {
	images := newStore(t)
	behind := func(target *site) image.Query {
		front := serve(t, nil, func(w http.ResponseWriter, r *http.Request, n int) bool {
			return wantsPassword(w, r, n) || sendsOn(target, "vanity", "tools")(w, r, n)
		})
		return given(queryFor(front.host()+"/vanity:v1"), right)
	}
	public, private := serve(t, images, wantsToken(true)), serve(t, images, wantsToken(false))
	wantImage(t, newSource(), behind(public), images)
	query := behind(private)
	wantFailure(t, newSource(), query, image.ErrDenied, private.host())
	if slices.ContainsFunc(slices.Concat(public.requests(""), private.requests("")), hasRightLogin) {
		t.Error("the login went to the redirect's target")
	}
	query.Auth.ByRegistry = map[string]image.Credentials{private.host() + "/tools": right}
	wantImage(t, newSource(), query, images)
}

func TestAServerThatRefusesStrangersWithoutAChallenge(t *testing.T) {
	images := newStore(t)
	site := serve(t, images, func(w http.ResponseWriter, r *http.Request, n int) bool {
		if r.URL.Path != "/v2/" && !hasRightLogin(r) {
			return answer(403)(w, r, n)
		}
		return wantsPassword(w, r, n)
	})
	wantImage(t, newSource(), given(queryFor(site.host()+"/tools:v1"), right), images)
}

func TestOnlyWhatIsHarmlessFollowsToPlainHTTP(t *testing.T) {
	images := newStore(t)
	for name, c := range map[string]struct {
		fault   fault
		login   bool
		failure string
	}{
		"a blob":             {fault: redirectOf("blobs")},
		"a tag":              {fault: redirectOf("manifests"), failure: "set plain_http"},
		"an anonymous token": {fault: plainRealm},
		"a password":         {fault: plainRealm, login: true, failure: "set plain_http"},
	} {
		t.Run(name, func(t *testing.T) {
			// The proxy takes every host's requests to this one site.
			secure := newSite(t, images, c.fault)
			secure.StartTLS()
			source, query := newSource(), queryFor("registry.test/tools:v1")
			source.Hosts["registry.test"] = Host{TLS: TLS{SkipVerify: true}}
			throughProxy(t, source, secure)
			if c.login {
				query = given(query, right)
			}
			if c.failure == "" {
				wantImage(t, source, query, images)
			} else {
				wantFailure(t, source, query, nil, c.failure)
			}
			for _, r := range secure.requests("") {
				if r.TLS == nil && r.Header.Get("Authorization") != "" {
					t.Errorf("%s got a login in the clear", r.Host)
				}
			}
		})
	}
}

func redirectOf(kind string) fault {
	return func(w http.ResponseWriter, r *http.Request, n int) bool {
		return r.TLS != nil && strings.Contains(r.URL.Path, kind) && answer(307, "Location", "http://storage.test"+r.URL.Path)(w, r, n)
	}
}

func plainRealm(w http.ResponseWriter, r *http.Request, n int) bool {
	return tokenWith("", map[string]any{"token": "good"})(w, r, n)
}

func TestAPlainRegistryWithoutAPortIsOnPort80(t *testing.T) {
	images, source := newStore(t), newSource()
	proxy := serve(t, images, func(w http.ResponseWriter, r *http.Request, n int) bool {
		return r.Method == http.MethodConnect && answer(403)(w, r, n)
	})
	source.Proxy = func(*url.URL) (*url.URL, error) { return url.Parse(proxy.URL) }
	query := queryFor("registry.test/tools:v1")
	wantFailure(t, source, query, image.ErrUnavailable, "the proxy "+proxy.host()+" answered 403")
	source.Hosts["registry.test"] = Host{PlainHTTP: true}
	wantImage(t, source, query, images)
}

func rootsOf(t *testing.T, settings Settings, host string) string {
	t.Helper()
	endpoints, err := settings.endpoints(host)
	check(t, err)
	var roots []string
	for _, e := range endpoints {
		roots = append(roots, e.root.String())
	}
	return strings.Join(roots, " ")
}

func TestEverySpellingOfHostsToml(t *testing.T) {
	for name, text := range map[string]string{
		"tables":         "[host.'z.test']\n[host.'a.test']\noverride_path = true",
		"inline tables":  "[host]\n'z.test' = {}\n'a.test' = {override_path = true}",
		"one table":      "host = {'z.test' = {capabilities = ['pull']}, 'a.test'.override_path = true}",
		"dotted keys":    "host.'z.test'.skip_verify = false\nhost.'a.test'.override_path = true\nhost.'z.test'.header.a = 'b'",
		"dotted inline":  "host.'z.test' = {}\nhost.'a.test' = {override_path = true}",
		"below [host]":   "[host]\n'z.test'.ca = []\n[host.'a.test']\noverride_path = true",
		"only a header":  "[host.'z.test'.header]\na = 'b'\n[host.'a.test']\noverride_path = true",
		"a login":        "[host.'https://user:secret@z.test']\n[host.'a.test']\noverride_path = true",
		"from a desktop": "\ufeff[host.'z.test']\r\ndial_timeout = '1s'\r\n[host.'a.test']\r\noverride_path = true\r\n",
	} {
		settings := Settings{CertDirs: []string{t.TempDir()}}
		writeFile(t, text, settings.CertDirs[0], "r.test", "hosts.toml")
		if got := rootsOf(t, settings, "r.test"); got != "https://z.test/v2 https://a.test https://r.test/v2" {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestDefaultServesOnlyAHostWithoutAFolder(t *testing.T) {
	settings := Settings{CertDirs: []string{t.TempDir()}}
	writeFile(t, "[host.'m.test']", settings.CertDirs[0], "_default", "hosts.toml")
	writeFile(t, "", settings.CertDirs[0], "own.test", "ca.crt")
	for host, want := range map[string]string{"own.test": "https://own.test/v2", "r.test": "https://m.test/v2 https://r.test/v2"} {
		if got := rootsOf(t, settings, host); got != want {
			t.Errorf("%s: got %s", host, got)
		}
	}
}

func TestAnHTTPAddressWithTLSSettingsMaySpeakEither(t *testing.T) {
	images := newStore(t)
	secure := newSite(t, images, nil)
	secure.StartTLS()
	for _, site := range []*site{secure, serve(t, images, nil)} {
		source := newSource()
		source.CertDirs = []string{t.TempDir()}
		writeFile(t, "server = 'http://"+site.host()+"'\nskip_verify = true", source.CertDirs[0], "r.test", "hosts.toml")
		wantImage(t, source, queryFor("r.test/tools:v1"), images)
	}
}

func TestAServerThatMayOnlyResolve(t *testing.T) {
	images, source := newStore(t), newSource()
	names, content := serve(t, images, nil), serve(t, images, nil)
	source.CertDirs = []string{t.TempDir()}
	text := fmt.Sprintf("server = %q\ncapabilities = ['resolve']\n[host.%q]\ncapabilities = ['pull']", names.URL, content.URL)
	writeFile(t, text, source.CertDirs[0], "r.test", "hosts.toml")
	wantImage(t, source, queryFor("r.test/tools:v1"), images)
	if len(names.requests("")) != 1 {
		t.Error("want only the tag asked of the server")
	}
}

func TestTheRuntimesOwnMirrors(t *testing.T) {
	etc := t.TempDir()
	settings := Settings{CertDirs: []string{etc + "/containerd/certs.d", etc + "/docker/certs.d"}}
	// Docker reads past a byte-order mark.
	writeFile(t, "\ufeff"+`{"registry-mirrors": ["https://docker.test/"]}`, etc, "docker/daemon.json")
	writeFile(t, "[host.'listed.test']", etc, "hosts/moved.test/hosts.toml")
	writeFile(t, `version = 2
[plugins."io.containerd.grpc.v1.cri".registry]
config_path = "`+etc+`/hosts"
mirrors."docker.io".endpoint = ["https://cri.test", "https://registry-1.docker.io"]
mirrors."*".endpoint = ["http://any.test/v2/cache"]
`, etc, "containerd/config.toml")
	for host, want := range map[string]string{
		keychain.Hub: "https://cri.test/v2 https://docker.test/v2 https://registry-1.docker.io/v2",
		"moved.test": "https://listed.test/v2 http://any.test/v2/cache https://moved.test/v2",
	} {
		if got := rootsOf(t, settings, host); got != want {
			t.Errorf("%s: got %s", host, got)
		}
	}
}
