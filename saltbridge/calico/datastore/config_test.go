package datastore

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
)

const (
	header = "apiVersion: projectcalico.org/v3\nkind: CalicoAPIConfig\nmetadata:\nspec:\n"
	sample = header + `  etcdEndpoints: https://192.0.2.1:2379,https://192.0.2.2:2379
  etcdUsername: calico
  etcdPassword: 0123
  etcdCACertFile: /etc/ca.pem
`
)

func load(t *testing.T, text string) (*Config, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "calicoctl.cfg")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Search{Path: path}.Load()
}

func asUTF16(text string) string {
	encoded := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(text)) {
		encoded = append(encoded, byte(unit), byte(unit>>8))
	}
	return string(encoded)
}

func TestFilesAsPeopleWriteThem(t *testing.T) {
	const list = "https://192.0.2.1:2379,https://192.0.2.2:2379"
	want := []string{
		"DATASTORE_TYPE=etcdv3", "ETCD_CA_CERT_FILE=/etc/ca.pem", "ETCD_ENDPOINTS=" + list, "ETCD_PASSWORD=0123", "ETCD_USERNAME=calico",
	}
	for name, text := range map[string]string{
		"plain":           sample,
		"CRLF":            strings.ReplaceAll(sample, "\n", "\r\n"),
		"byte-order mark": "\ufeff" + sample,
		"UTF-16":          asUTF16(sample),
		"trailing blanks": strings.ReplaceAll(sample, "\n", " \t\n"),
		"blank lines":     "\n---\n" + strings.ReplaceAll(sample, "\n", "\n  \n"),
		"closing marker":  sample + "---\n",
		"comment, marker": "# Managed by Salt\n---\n" + sample + "...\n",
		"empty first":     "---\n# Managed by Salt\n---\n" + sample + "---\n# The end\n",
		"indented":        " " + strings.ReplaceAll(sample, "\n", "\n "),
		"spaced colons":   strings.ReplaceAll(sample, ": ", " :   "),
		"no-break spaces": strings.ReplaceAll(sample, " ", "\u00a0"),
		"capitals":        strings.NewReplacer("kind", "Kind", "spec", "SPEC").Replace(sample),
		"quoted spaces":   strings.Replace(sample, "/etc/ca.pem", `" /etc/ca.pem "`, 1),
		"loose list":      strings.Replace(sample, list, "192.0.2.1:2379/ , https://192.0.2.2:2379/,", 1),
		"YAML list":       strings.Replace(sample, list, "["+strings.Replace(list, ",", ", ", 1)+"]", 1),
		"other case":      strings.Replace(sample, "etcdCACertFile", "etcdCaCertFile", 1) + "  datastoreType: EtcdV3\n",
		"empty values":    sample + "  etcdKeyFile:\n  etcdCertFile: ''\n",
		"JSON": `{"apiVersion":"projectcalico.org/v3","kind":"CalicoAPIConfig","spec":{"etcdEndpoints":"` + list +
			`","etcdUsername":"calico","etcdPassword":"0123","etcdCACertFile":"/etc/ca.pem"}}`,
	} {
		config, err := load(t, text)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if diff := cmp.Diff(want, config.EtcdEnv("", config.Type)); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
}

func TestEachFormatHasItsDefaultType(t *testing.T) {
	for text, want := range map[string]string{
		"apiVersion: v1\nkind: calicoApiConfig\nspec: {etcdAuthority: '192.0.2.1:2379'}": EtcdV2,
		header + "  etcdEndpoints: http://192.0.2.1:2379":                                EtcdV3,
		header + "  kubeconfig: /etc/kubeconfig":                                         Kubernetes,
	} {
		if config, err := load(t, text); err != nil || config.Type != want {
			t.Errorf("%q: want %s; error %v", text, want, err)
		}
	}
}

func TestErrorsNameTheCauseAndNoPassword(t *testing.T) {
	for text, want := range map[string]string{
		"":                                                    "kind",
		header + "  etcdPassword: *hunter2":                   "quote it",
		header + "  etcdPassword: \"hunter2":                  "line 5",
		header + "  etcdPassword: {hunter2}":                  "line 5: etcdPassword must be text",
		header + "  etcdPassword:hunter2":                     "line 4: spec must be a map",
		header + "  {etcdPassword: abc,hunter2}":              "line 5: a key is unknown",
		"{kind: CalicoAPIConfig, etcdPassword: abc,hunter2}":  "only apiVersion",
		header + "  {etcdPassword: a,hunter2,hunter2}":        "line 5",
		header + "  etcdPassword: !hunter2 [x]":               "line 5",
		header + "  etcdEndpoints: http://root:1,hunter2@a:1": "holds credentials",
		header + "  etcdEndpoints: [http://root:1/hunter2@a]": "holds credentials",
		header + "  k8sAPIEndpoint: https://root:hunter2@a":   "k8sAPIEndpoint must be",
		header + "  etcdKeyFile: -----BEGIN KEY----- hunter2": "etcdKeyFile must be the path",
		header + "  kubeconfig: |\n    users:\n    - hunter2": "kubeconfig must be the path",
		sample + "---\n" + sample:                             "more than one document",
		header + "  {etcdPassword:hunter2}":                   "space missing",
		header + "etcdPassword: hunter2":                      "line 5: only apiVersion",
		strings.Replace(sample, "spec:\n", "Specs:\n", 1):     "indent the settings under spec",
		header + "  etcdEndpoint: http://a":                   "line 5: a key is unknown; did you mean etcdEndpoints?",
		header + "  etcdEndpoints: http://root:hunter2@a:1":   "holds credentials",
		header + "  etcdEndpoints: http://a:1,https://b:1":    "mix http and https",
		header + "  etcdEndpoints: ftp://a":                   "endpoint 1",
		header + "  datastoreType: etcdv3":                    "etcdEndpoints is missing",
		header + "  datastoreType: consul":                    "datastoreType must be",
		sample + "  etcdPassword: hunter2":                    "line 9",
		sample + "  etcdpassword: hunter2":                    "given twice",
		strings.Replace(sample, "org/v3", "org/v4", 1):        "apiVersion",
	} {
		_, err := load(t, text)
		if !errors.Is(err, ErrBadConfig) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestAnInlineKubeconfigOverridesTheFilesOwn(t *testing.T) {
	config, err := load(t, header+"  kubeconfig: /etc/kubeconfig\n  kubeconfigInline: text")
	if err != nil || config.cluster.Kubeconfig != "" {
		t.Errorf("got %+v, %v", config, err)
	}
}

func TestAnInlineKubeconfigIsNotQuoted(t *testing.T) {
	for _, cluster := range []string{`server: "https://root:hunter2@127.0.0.1:1"`, `server: "https://127.0.0.1:1", proxy-url: "htp://a:hunter2@b"`} {
		inline := "{current-context: a, contexts: [{name: a, context: {cluster: a}}], clusters: [{name: a, cluster: {" + cluster + "}}]}"
		config, err := load(t, header+"  kubeconfigInline: '"+inline+"'")
		if err != nil {
			t.Fatal(err)
		}
		if _, err = config.Read(t.Context()); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", cluster, err)
		}
	}
}

func TestPrefixedVariablesWin(t *testing.T) {
	env := map[string]string{"ETCD_ENDPOINTS": "http://a:1", "CALICO_ETCD_ENDPOINTS": " http://b:1\r"}
	config := &Config{settings: fromEnvironment(func(name string) string { return env[name] })}
	if err := config.resolve(Search{}); err != nil || config.Type != Etcd || !slices.Equal(config.Endpoints, []string{"http://b:1"}) {
		t.Errorf("got %s at %v, error %v", config.Type, config.Endpoints, err)
	}
}

func TestScrubFollowsWrappedLines(t *testing.T) {
	config := &Config{settings: map[string]string{"etcdPassword": "a.b (c"}}
	if got := config.Scrub("with a.b\n  (c and axb (c"); got != "with [hidden] and axb (c" {
		t.Errorf("got %q", got)
	}
}

func FuzzScrub(f *testing.F) {
	f.Add("a.b (c", "with ")
	f.Fuzz(func(t *testing.T, password, before string) {
		config := &Config{settings: map[string]string{"etcdPassword": password}}
		wrapped := strings.Join(strings.Fields(strings.ToValidUTF8(password, "\uFFFD")), "\n  ")
		if output := strings.ToValidUTF8(before, "") + wrapped; wrapped != "" && !strings.Contains(config.Scrub(output), "[hidden]") {
			t.Errorf("%q was not found in %q", password, output)
		}
	})
}

func FuzzFile(f *testing.F) {
	f.Add([]byte(sample))
	f.Add([]byte("\ufeffapiVersion: v1\r\nkind: calicoApiConfig\r\nspec: {etcdEndpoints: [a:1, b:2]}\r\n"))
	f.Fuzz(func(t *testing.T, text []byte) {
		settings, err := parseFile(text)
		config := &Config{settings: settings}
		if err != nil || config.resolve(Search{}) != nil {
			return
		}
		config.Scrub("text")
		if config.Type != Kubernetes && len(config.Endpoints) == 0 {
			t.Error("etcd without endpoints was accepted")
		}
	})
}
