package kubeconfig

import (
	"context"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"saltbridge/saltbridge/kube/typed"
)

const secret = "hunter2"

// site is a server that wants one token, and repeats any other in its refusal.
type site struct {
	t              *testing.T
	folder         string
	url, authority string
	token          atomic.Value
}

func newSite(t *testing.T) *site {
	s := &site{t: t, folder: t.TempDir()}
	s.token.Store("good")
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch login := r.Header.Get("Authorization"); {
		case login == "Bearer "+s.token.Load().(string):
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.Copy(w, r.Body)
		case strings.Contains(login, secret):
			http.Error(w, "unknown: "+login, http.StatusForbidden)
		default:
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	t.Cleanup(server.Close)
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	s.url, s.authority = server.URL, base64.StdEncoding.EncodeToString(authority)
	s.write("ca.pem", "\ufeff"+string(authority))
	return s
}

func (s *site) write(name, text string) string {
	path := filepath.Join(s.folder, name)
	if err := os.WriteFile(path, []byte(text), 0o700); err != nil {
		s.t.Fatal(err)
	}
	return path
}

// text is a clean kubeconfig, with pairs of replacements.
func (s *site) text(replacements ...string) string {
	text := strings.NewReplacer(replacements...).Replace(`apiVersion: v1
kind: Config
current-context: here
contexts: [{name: here, context: {cluster: c, user: u}}]
clusters:
- name: c
  cluster:
    server: URL
    certificate-authority-data: AUTHORITY
users:
- name: u
  user:
    token: good
`)
	return strings.NewReplacer("URL", s.url, "HOST", strings.TrimPrefix(s.url, "https://"), "AUTHORITY", s.authority).Replace(text)
}

func (s *site) withPlugin(script string) string {
	s.write("plugin", "#!/bin/sh\ncd "+s.folder+"\n"+script+"\n")
	return s.text("token: good", "exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: ./plugin, provideClusterInfo: true, "+
		"args: ["+secret+"], env: [{name: KEY, value: good}]}")
}

// connect returns a function that sends one request.
func (s *site) connect(text string) (func(context.Context) error, error) {
	chosen, err := Load([]string{s.write("kubeconfig", text)}, "")
	if err != nil {
		return nil, err
	}
	config, err := Prepare(chosen.Config)
	if err != nil {
		return nil, err
	}
	client, err := typed.New(config)
	return func(ctx context.Context) error {
		result := client.REST().Post().AbsPath("/echo").Body([]byte("{}")).Do(ctx)
		if body, err := result.Raw(); err != nil || string(body) != "{}" {
			return fmt.Errorf("%s answered %q: %w", config.Host, body, result.Error())
		}
		return nil
	}, err
}

func (s *site) use(ctx context.Context, text string) error {
	send, err := s.connect(text)
	if err != nil {
		return err
	}
	return send(ctx)
}

func TestAKubeconfigAsPeopleSaveItReadsAsTheCleanOne(t *testing.T) {
	s := newSite(t)
	clean := s.text()
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	s.write("token", "\ufeffgood\r\n")
	for name, text := range map[string]string{
		"clean":           clean,
		"Windows":         "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"PowerShell":      wide,
		"separators":      "# for the cluster\n---\n# rendered\n---\n" + clean + "---\n",
		"a repeated key":  s.text("context: here", "context: gone") + "current-context: here\n",
		"large":           clean + strings.Repeat("# a long comment\n", 20_000),
		"a block token":   s.text("token: good", "token: |\n      good"),
		"a token's file":  s.text("token: good", "tokenFile: token"),
		"a file with BOM": s.text("-data: AUTHORITY", ": ca.pem"),
		"wrapped base64":  s.text("AUTHORITY", s.authority[:76]+"\n      "+s.authority[76:]),
		"a pasted URL":    s.text("URL", `"URL/ "`),
		"JSON with tabs": fmt.Sprintf("\ufeff{\n\t"+`"current-context": "x", "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
			"clusters": [{"name": "c", "cluster": {"server": %q, "certificate-authority": "ca.pem"}}],
			"users": [{"name": "u", "user": {"token": "good"}}]}`, s.url),
	} {
		if err := s.use(t.Context(), text); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestEachFaultIsNamedWithoutAValue(t *testing.T) {
	s := newSite(t)
	encoded := base64.StdEncoding.EncodeToString([]byte("-----BEGIN " + secret + "-----\nAAAA\n-----END " + secret + "-----\n"))
	user := func(settings string) string { return s.text("token: good", settings) }
	proxy := func(url string) string { return s.text("URL", "URL\n    proxy-url: "+url) }
	for text, cause := range map[string]string{
		user("token: hunter2\n- name: u"):                                                      "users number 1 and 2 have the same name",
		proxy("http://u:hunter2@127.0.0.1:1\n- name: c\n  cluster:"):                           "clusters number 1 and 2 have the same name",
		proxy("htp://u:hunter2@127.0.0.1:1"):                                                   "proxy-url is not a URL",
		proxy("u:hunter2@127.0.0.1:1"):                                                         "proxy-url is not a URL",
		proxy("http://u:hunter2%@127.0.0.1:1"):                                                 "proxy-url is not a URL",
		proxy("http://127.0.0.1:1/hunter2@127.0.0.1:1"):                                        "proxy-url is not a URL",
		proxy("http://u:hunter2.localhost:1"):                                                  "proxy-url is not a URL",
		proxy("http://u:hunter2@127.0.0.1:1"):                                                  "connection refused",
		s.text("URL", "https://hunter2:hunter2@HOST"):                                          "provide credentials",
		s.text("URL", "https://u:hunter2/x@HOST"):                                              "server is not a URL",
		s.text("URL", "https//u:hunter2@HOST"):                                                 "server is not a URL",
		s.text("URL", "https://127.0.0.1:1/?token=hunter2"):                                    "connection refused",
		s.text("AUTHORITY", encoded):                                                           "not a PEM certificate",
		s.text("URL", "URL\n    insecure-skip-tls-verify: on"):                                 "remove one",
		s.text("context: here", "context: hunter2"):                                            "none of its contexts",
		s.text("Config", "hunter2"):                                                            "not a kubeconfig",
		"hunter2":                                                                              "not a kubeconfig",
		user("token: *hunter2"):                                                                "starts with *",
		user("token: !!int hunter2"):                                                           "line 13",
		user("token: a: hunter2"):                                                              "line 13",
		user("{token: hunter2}: x"):                                                            "line 13",
		user("token: [hunter2]"):                                                               "users.user.token must be text",
		user("as-user-extra: {hunter2: 1}"):                                                    "as-user-extra must be a list",
		user(`token: "hunter2\nx"`):                                                            "line break",
		user("token: hunter2"):                                                                 "Forbidden",
		user("token: hunter2\n    password: hunter2"):                                          "both a token and",
		user("tokenFile: hunter2"):                                                             "the file that tokenFile names: no such file",
		user("client-key-data: hunter2!"):                                                      "client-key-data is not base64",
		user("auth-provider: {name: hunter2}"):                                                 "auth-provider",
		user("as-uid: hunter2"):                                                                "is not valid",
		user("client-certificate: ca.pem\n    client-key: hunter2"):                            "the file that client-key names",
		user("client-certificate: ca.pem\n    client-key-data: " + encoded):                    "not a matching pair",
		user("exec: {apiVersion: hunter2, command: x, interactiveMode: Never}"):                "apiVersion of the user's exec",
		user("exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: ./x hunter2}"): "not an executable file",
	} {
		wantFault(t, s.use(t.Context(), text), cause)
	}
	for script, cause := range map[string]string{
		"echo $1; exit 3":                              "plugin, ended with exit status 3",
		`echo "{\"token\": \"$1\"}"`:                   "printed no ExecCredential",
		"echo \"status: {token: *$1}\"":                "printed no ExecCredential",
		"echo \"status: {clientCertificateData: $1}\"": "not a matching pair",
		"yes $1": "more than 1 MiB",
	} {
		wantFault(t, s.use(t.Context(), s.withPlugin(script)), cause)
	}
}

func wantFault(t *testing.T, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), secret) {
		t.Errorf("got the error %v, want one with %q and no secret", err, cause)
	}
}

func TestTheFirstFileToDefineANameWins(t *testing.T) {
	s := newSite(t)
	first := s.write("first", "users: [{name: u, user: {token: first}}]\ncurrent-context: here")
	second := s.write("second", s.text("context: here", "context: other"))
	chosen, err := Load([]string{s.write("empty", ""), first, second}, "")
	if err != nil || chosen.Config.BearerToken != "first" || chosen.Config.Host != s.url || chosen.Namespace != "default" {
		t.Errorf("got %+v, %v", chosen, err)
	}
}

func TestAPluginRunsAgainOnlyWhenItsAnswerHasRunOut(t *testing.T) {
	s := newSite(t)
	send, err := s.connect(s.withPlugin(`printf x >>runs; echo "$KEY $KUBERNETES_EXEC_INFO" >told; cat answer`))
	if err != nil {
		t.Fatal(err)
	}
	for i, step := range []struct{ wanted, answer, runs string }{
		{"one", "token: one", "x"},
		{"one", "token: unused", "x"},
		{"two", "token: two, expirationTimestamp: '2001-01-01T00:00:00Z'", "xx"},
		{"two", "token: two", "xxx"},
	} {
		s.token.Store(step.wanted)
		s.write("answer", "status: {"+step.answer+"}")
		err := send(t.Context())
		if runs, _ := os.ReadFile(filepath.Join(s.folder, "runs")); err != nil || string(runs) != step.runs {
			t.Errorf("step %d: got %v after %d runs, want %d", i, err, len(runs), len(step.runs))
		}
	}
	told, _ := os.ReadFile(filepath.Join(s.folder, "told"))
	for _, part := range []string{"good {", `"apiVersion":"client.authentication.k8s.io/v1beta1"`, `"server":"` + s.url, `"interactive":false`} {
		if !strings.Contains(string(told), part) {
			t.Errorf("the plugin was told %s, without %s", told, part)
		}
	}
}

func TestAPluginMayLeaveAnAgentBehind(t *testing.T) {
	s := newSite(t)
	// The agent ends when the test's folder is removed.
	err := s.use(t.Context(), s.withPlugin(`while [ -e plugin ]; do sleep 0.1; done & echo "status: {token: $KEY}"`))
	if err != nil {
		t.Error(err)
	}
}
