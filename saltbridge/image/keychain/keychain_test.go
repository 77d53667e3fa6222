package keychain

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/program"
	"saltbridge/saltbridge/testkit"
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
		if got := strings.Join(keysFor(entries, nameOf(testkit.Must(image.ParseReference(c.reference))), wholeSegments), " "); got != c.want {
			t.Errorf("%s for %s: got %q, want %q", c.keys, c.reference, got, c.want)
		}
	}
}

func TestHostOf(t *testing.T) {
	for address, want := range map[string]string{
		"hub": "docker.io", "https://index.docker.io/v1/": "docker.io", "registry-1.docker.io": "docker.io",
		" HTTPS://Registry.Test:443/ ": "registry.test", "registry.test:5000/v2/": "registry.test:5000", "[::1]:5000": "[::1]:5000",
	} {
		if got := HostOf(address); got != want {
			t.Errorf("HostOf(%q) = %q, want %q", address, got, want)
		}
	}
}

func FuzzDockerConfig(f *testing.F) {
	f.Add([]byte(`{"auths":{"https://a/v1/":{"auth":"YTpi"}},"credsStore":"x","credHelpers":{"a":"y"}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		var config dockerConfig
		if json.Unmarshal(text, &config) != nil {
			return
		}
		keys := keysFor(config.Auths, Repository{"a", "tools"}, wholeSegments)
		if logins, _ := decodeLogins(config.Auths, keys, "config.json"); len(logins) != len(keys) {
			t.Errorf("got %d logins for %q", len(logins), keys)
		}
	})
}

const providerAPI = "credentialprovider.kubelet.k8s.io/v1"

// withProvider gives a kubelet that is not running one provider, which logs its runs.
func withProvider(t *testing.T, caching string) (kubelet *Kubelet, runs func() string) {
	root := t.TempDir()
	log := testkit.WriteFile(t, "", root, "runs")
	answer := fmt.Sprintf(`{"apiVersion": %q, "kind": "CredentialProviderResponse", %s, "auth": {"*.test": {"password": "right"}}}`,
		providerAPI, caching)
	testkit.WriteFile(t, fmt.Sprintf("#!/bin/sh\necho >> %s\necho '%s'", log, answer), root, "bin/site")
	config := fmt.Sprintf("providers: [{name: site, apiVersion: %s, matchImages: ['*.test'], defaultCacheDuration: 1h}]", providerAPI)
	paths := KubeletPaths{ProviderConfig: testkit.WriteFile(t, config, root, "providers.yaml"), ProviderBinDir: filepath.Join(root, "bin")}
	return &Kubelet{Root: root, Paths: paths}, func() string { return string(testkit.Must(os.ReadFile(log))) }
}

func TestAProvidersAnswerIsKeptAsItAsks(t *testing.T) {
	for caching, want := range map[string]int{
		`"cacheKeyType": "Global"`: 1, `"cacheKeyType": "Registry"`: 2, `"cacheKeyType": "Image"`: 3, `"cacheKeyType": "Global", "cacheDuration": "0s"`: 4,
	} {
		kubelet, runs := withProvider(t, caching)
		for _, name := range []Repository{{"a.test", "one"}, {"a.test", "one"}, {"a.test", "two"}, {"b.test", "one"}} {
			if logins := testkit.Must(kubelet.providedLogins(t.Context(), name)); len(logins) != 1 || logins[0].Password != "right" {
				t.Errorf("%s: got %v", caching, logins)
			}
		}
		if got := strings.Count(runs(), "\n"); got != want {
			t.Errorf("%s: it ran %d times, want %d", caching, got, want)
		}
	}
}

func TestAPluginThatHangsIsEnded(t *testing.T) {
	_, err := runPlugin(t.Context(), program.Command{Path: "sh", Args: []string{"-c", "sleep 600 & wait"}}, 50*time.Millisecond)
	if err == nil || !strings.Contains(err.Error(), "did not answer within 50ms") || errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestOnlyTheHostsOwnKubeletIsBelieved(t *testing.T) {
	for name, c := range map[string]struct {
		program, uid, namespace string
		believed                bool
	}{
		"the kubelet":        {"/usr/bin/kubelet", "0", "ours", true},
		"one being replaced": {"/usr/bin/kubelet (deleted)", "0", "ours", true},
		"another program":    {"/usr/bin/passwd", "0", "ours", false},
		"another user's":     {"/home/bob/kubelet", "54321", "ours", false},
		"one in a container": {"/usr/bin/kubelet", "0", "theirs", false},
	} {
		root := t.TempDir()
		testkit.WriteFile(t, "kubelet\x00--v\x002\x00--root_dir\x00/data/kubelet\x00", root, "proc/7/cmdline")
		testkit.WriteFile(t, "kubelet\n", root, "proc/7/comm")
		testkit.WriteFile(t, "Name:\tkubelet\nUid:\t"+c.uid+"\t0\t0\t0\n", root, "proc/7/status")
		for link, target := range map[string]string{"7/exe": c.program, "7/ns/pid": c.namespace, "self/ns/pid": "ours"} {
			link = filepath.Join(root, "proc", link)
			testkit.Check(t, errors.Join(os.MkdirAll(filepath.Dir(link), 0o700), os.Symlink(target, link)))
		}
		if got := (&Kubelet{Root: root}).setup().Dir; (got == "/data/kubelet") != c.believed {
			t.Errorf("%s: got %s", name, got)
		}
	}
}
