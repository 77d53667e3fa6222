package registry

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/keychain"
)

var right = image.Credentials{Username: "alice", Password: "s3cret:with colon"}

func hasRightLogin(r *http.Request) bool {
	username, password, _ := r.BasicAuth()
	return username == right.Username && password == right.Password
}

// wantsPassword repeats what it was sent, as a careless server might.
func wantsPassword(w http.ResponseWriter, r *http.Request, n int) bool {
	if hasRightLogin(r) {
		return false
	}
	_, password, _ := r.BasicAuth()
	answer(401, "WWW-Authenticate", `Basic realm="test"`)(w, r, n)
	fmt.Fprintf(w, `{"errors":[{"message":"bad %s in %s"}]}`, password, r.Header.Get("Authorization"))
	return true
}

// wantsToken hands out tokens that are good for one request each.
func wantsToken(public bool) fault {
	var serial atomic.Int64
	return func(w http.ResponseWriter, r *http.Request, n int) bool {
		token := fmt.Sprint("token-", serial.Load())
		switch {
		case r.URL.Path != "/token" && r.Header.Get("Authorization") == "Bearer "+token:
			serial.Add(1)
			return false
		case r.URL.Path != "/token":
			return answer(401, "WWW-Authenticate", `Bearer realm="http://`+r.Host+`/token",service="site"`)(w, r, n)
		case r.FormValue("scope") != "repository:tools:pull" || r.FormValue("service") != "site":
			return answer(400)(w, r, n)
		case r.PostFormValue("refresh_token") == "refresh":
			return json.NewEncoder(w).Encode(map[string]string{"access_token": token}) == nil
		case public || hasRightLogin(r):
			return json.NewEncoder(w).Encode(map[string]string{"token": token}) == nil
		}
		return answer(401)(w, r, n)
	}
}

func given(query image.Query, credentials image.Credentials) image.Query {
	query.Auth.Given = &credentials
	return query
}

func TestLogins(t *testing.T) {
	images := newStore(t)
	wrong := image.Credentials{Username: "alice", Password: "hunter2"}
	for name, guard := range map[string]fault{"basic": wantsPassword, "bearer": wantsToken(false)} {
		t.Run(name, func(t *testing.T) {
			query := queryFor(serve(t, images, guard).host() + "/tools:v1")
			wantFailure(t, newSource(), query, image.ErrDenied, "access was refused")
			wantImage(t, newSource(), given(query, right), images)
			text := wantFailure(t, newSource(), given(query, wrong), image.ErrDenied, "the login from the argument auth")
			if strings.Contains(text, wrong.Password) || strings.Contains(text, keychain.Login{Credentials: wrong}.Basic()) {
				t.Errorf("%q holds the password", text)
			}
		})
	}
	wantImage(t, newSource(), queryFor(serve(t, images, wantsToken(true)).host()+"/tools:v1"), images)
	wantImage(t, newSource(), given(queryFor(serve(t, images, wantsToken(false)).host()+"/tools:v1"), image.Credentials{IdentityToken: "refresh"}), images)
}

func TestALoginStaysWithItsRegistry(t *testing.T) {
	images := newStore(t)
	storage, mirror := serve(t, images, nil), serve(t, images, wantsPassword)
	site := serve(t, images, func(w http.ResponseWriter, r *http.Request, n int) bool {
		return wantsPassword(w, r, n) || strings.Contains(r.URL.Path, "blobs") && answer(307, "Location", storage.URL+r.URL.Path+"?signature=signed")(w, r, n)
	})
	source, query := newSource(), given(queryFor(site.host()+"/tools:v1"), right)
	source.Hosts[site.host()] = Host{Mirrors: []string{mirror.URL}}
	wantImage(t, source, query, images)
	for _, other := range [][]*http.Request{storage.requests(""), mirror.requests("")} {
		if len(other) == 0 {
			t.Error("a server was not asked")
		}
		for _, r := range other {
			if r.Header.Get("Authorization") != "" {
				t.Errorf("%s got the login", r.Host)
			}
		}
	}
	storage.Close()
	if text := wantFailure(t, source, query, image.ErrUnavailable, "refused"); strings.Contains(text, "signed") {
		t.Errorf("%q holds the signature", text)
	}

	query.Auth.ByRegistry = map[string]image.Credentials{mirror.host(): right}
	wantImage(t, source, query, images)
}

func TestStoredLogins(t *testing.T) {
	images, dir := newStore(t), t.TempDir()
	private, public := serve(t, images, wantsPassword).host(), serve(t, images, wantsToken(true)).host()
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	writeFile(t, fmt.Sprintf("#!/bin/sh\n[ \"$1 $(cat)\" = 'get %s' ] && echo '{\"Username\":%q,\"Secret\":%q}'", private, right.Username, right.Password), dir, "docker-credential-good")
	writeFile(t, "#!/bin/sh\necho credentials not found in native keychain; exit 1", dir, "docker-credential-empty")
	writeFile(t, "#!/bin/sh\necho hunter2; echo hunter2 >&2; exit 3", dir, "docker-credential-broken")
	spell := strings.NewReplacer("HOST", private, "BASIC", keychain.Login{Credentials: right}.Basic(), "PASSWORD", right.Password)
	for config, failure := range map[string]string{
		`{"auths":{"HOST":{"auth":"BASIC"}}}`:                                      "",
		"\ufeff" + `{"auths":{"https://HOST/v1/":{"auth":"BASIC"}}}` + "\r\n":      "",
		`{"auths":{"HOST":{"username":"alice","password":"PASSWORD"}}}`:            "",
		`{"auths":{"HOST":{}},"credsStore":"good"}`:                                "",
		`{"credsStore":"broken","credHelpers":{"HOST":"good"}}`:                    "",
		`{"auths":{"HOST":{"auth":"BASIC"}},"credsStore":"empty"}`:                 "",
		`{"auths":{"other.test":{"auth":"BASIC"}},"credHelpers":{"other":"good"}}`: "none is known",
		`{"credsStore":"empty"}`:                                                   "none is known",
		`{"credsStore":"broken"}`:                                                  "docker-credential-broken: exit status 3",
		`{"credsStore":"absent"}`:                                                  "docker-credential-absent",
		`{"credsStore":"../good"}`:                                                 "is a path",
		`{"auths":{"HOST":{"auth":"hunter2"}}}`:                                    "not USER:PASSWORD",
		`{"auths": hunter2`:                                                        "config.json: it is not the JSON",
	} {
		source := newSource()
		source.DockerConfig = writeFile(t, spell.Replace(config), dir, "config.json")
		wantImage(t, source, queryFor(public+"/tools:v1"), images)
		query := queryFor(private + "/tools:v1")
		if failure == "" {
			wantImage(t, source, query, images)
		} else if text := wantFailure(t, source, query, image.ErrDenied, failure); strings.Contains(text, "hunter2") {
			t.Errorf("%q holds a secret", text)
		}
		query.Auth.ByRegistry = map[string]image.Credentials{private: right}
		wantImage(t, source, query, images)
	}
}

func TestTheLongestPathsLoginIsTheOneSent(t *testing.T) {
	images := newStore(t)
	images.push(t, "infra/tool:v1")
	site, source := serve(t, images, wantsPassword), newSource()
	wrong := keychain.Login{Credentials: image.Credentials{Username: "bob", Password: planted}}.Basic()
	config := fmt.Sprintf(`{"auths": {"%s": {"auth": %q}, "%[1]s/apps/tool": {"auth": %[2]q}, "%[1]s/infra/tool": {"auth": %[3]q}}}`,
		site.host(), wrong, keychain.Login{Credentials: right}.Basic())
	source.DockerConfig = writeFile(t, config, t.TempDir(), "config.json")
	wantImage(t, source, queryFor(site.host()+"/infra/tool:v1"), images)
	for _, r := range site.requests("") {
		if r.Header.Get("Authorization") == "Basic "+wrong {
			t.Error("another path's login was sent")
		}
	}
}
