package registry

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"golang.org/x/net/http/httpproxy"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/scalar"
)

const planted = "hunter2"

func wantNoSecret(t *testing.T, source *Source, query image.Query, words string) {
	t.Helper()
	var said strings.Builder
	query.Progress = func(p image.Progress) { said.WriteString(p.Message) }
	if said.WriteString(wantFailure(t, source, query, nil, words)); strings.Contains(said.String(), planted) {
		t.Errorf("%q holds the secret", said.String())
	}
}

// raw answers with bytes that need not be HTTP.
func raw(text string) fault {
	return func(w http.ResponseWriter, _ *http.Request, _ int) bool {
		connection, _, _ := w.(http.Hijacker).Hijack()
		fmt.Fprint(connection, text)
		return connection.Close() == nil
	}
}

// repeats refuses with all that it was sent.
func repeats(code int) fault {
	return func(w http.ResponseWriter, r *http.Request, _ int) bool {
		_, password, _ := r.BasicAuth()
		w.WriteHeader(code)
		said := fmt.Sprint(password, r.URL.RawQuery, r.Header["Authorization"], r.Header["X-Key"])
		fmt.Fprintf(w, `{"errors":[{"code":%q,"message":%[1]q}]}`, said)
		return true
	}
}

func TestServersDoNotGetSecretsIntoErrors(t *testing.T) {
	challenge := func(realm string) fault { return answer(401, "WWW-Authenticate", `Bearer realm="`+realm+`"`) }
	redirect := func(to fault) fault { return answer(307, "Location", serve(t, nil, to).URL+"/a?signature="+planted) }
	tokens := serve(t, nil, func(w http.ResponseWriter, _ *http.Request, _ int) bool {
		return must(fmt.Fprintf(w, `{"token": "%s-token"}`, planted)) > 0
	})
	for name, c := range map[string]struct {
		fault fault
		words string
	}{
		"a malformed redirect":     {answer(307, "Location", "http://127.0.0.1:x/?signature="+planted), "not valid"},
		"a malformed header":       {raw("HTTP/1.1 307 Go\r\nLocation " + planted + "\r\n\r\n"), "not valid"},
		"storage that repeats":     {redirect(repeats(403)), "403"},
		"storage that hangs up":    {redirect(raw("")), "closed the connection"},
		"a token server repeats":   {challenge(serve(t, nil, repeats(500)).URL + "?key=" + planted), "500"},
		"a token server's garbage": {challenge(serve(t, nil, raw("HTTP/1.1 200 OK\r\n\r\n"+planted)).URL), "sent no token"},
		"a malformed realm":        {challenge("/token?key=" + planted), "no usable token server"},
		"a registry repeats its token": {func(w http.ResponseWriter, r *http.Request, n int) bool {
			if r.Header.Get("Authorization") == "" {
				return challenge(tokens.URL)(w, r, n)
			}
			return repeats(403)(w, r, n)
		}, "***"},
	} {
		t.Run(name, func(t *testing.T) {
			query := queryFor(serve(t, nil, c.fault).host() + "/tools:v1")
			wantNoSecret(t, newSource(), given(query, image.Credentials{Username: "alice", Password: planted + "!"}), c.words)
		})
	}
}

func TestHostsTomlDoesNotGetSecretsIntoErrors(t *testing.T) {
	host := serve(t, nil, repeats(404)).host()
	for text, words := range map[string]string{
		"[header]\nx-key = 'Key hunter2'":              "***",
		"[header]\nx-key = hunter2":                    "line 2",
		"[header]\nhunter2 = 'a'\nhunter2 = 'b'":       "repeats a key",
		"[header]\n'Authorization: hunter2' = ''":      "header: want",
		"[header]\nx-key = \"hunter2\\n\"":             "header: want",
		"header = 'hunter2'":                           "line 1",
		"ca = [{key = 'hunter2'}]":                     "ca: want",
		"client = '-----BEGIN KEY----- hunter2'":       "in place of its file",
		"[host.'https://alice:1/hunter2@127.0.0.1']":   "host number 1: want an address",
		"[host.'ftp://127.0.0.1/?token=hunter2']":      "host number 1: want an address",
		"[host.'http://alice:hunter2@127.0.0.1:1']":    "cannot reach 127.0.0.1:1",
		"server = 'https://alice:hunter2@127.0.0.1:x'": "server: want an address",
	} {
		source := newSource()
		source.CertDirs = []string{t.TempDir()}
		writeFile(t, text, source.CertDirs[0], host, "hosts.toml")
		wantNoSecret(t, source, queryFor(host+"/tools:v1"), words)
	}
}

func TestProxiesDoNotGetSecretsIntoErrors(t *testing.T) {
	proxy := serve(t, nil, raw("HTTP/1.1 407 Wrong password "+planted+"\r\n\r\n")).host()
	source := newSource()
	source.Proxy = ProxyFunc(httpproxy.Config{HTTPSProxy: "alice:" + planted + "@" + proxy})
	wantNoSecret(t, source, queryFor("registry.test/tools:v1"), "answered 407")

	// This asks the rule alone: nothing is dialled.
	for _, login := range []string{"hunter2:1/x", "alice:hunter2#", "alice:hunter2%", "hunter2:?"} {
		pick := ProxyFunc(httpproxy.Config{HTTPSProxy: "http://" + login + "@" + proxy})
		if _, err := pick(&url.URL{Scheme: "https", Host: "registry.test"}); err == nil || !strings.Contains(safeCause(err), "HTTPS_PROXY") {
			t.Errorf("%s: got %v", login, err)
		}
	}
	for _, mirror := range []string{"https://alice:hunter2@m.test", "alice:hunter2", "ftp://m.test/?key=hunter2"} {
		if _, err := scalar.Server(mirror); err == nil || strings.Contains(err.Error(), planted) {
			t.Errorf("%s: got %v", mirror, err)
		}
	}
}
