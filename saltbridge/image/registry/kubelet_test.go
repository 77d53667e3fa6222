package registry

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/keychain"
)

const providerAPI = "credentialprovider.kubelet.k8s.io/v1"

func storing(host string, credentials image.Credentials) string {
	return fmt.Sprintf(`{%q: {"auth": %q}}`, host, keychain.Login{Credentials: credentials}.Basic())
}

// forbidsOthers answers a wrong password as a registry does whose user lacks the right.
func forbidsOthers(w http.ResponseWriter, r *http.Request, n int) bool {
	if _, _, given := r.BasicAuth(); given && !hasRightLogin(r) {
		return answer(403)(w, r, n)
	}
	return wantsPassword(w, r, n)
}

func TestTheKubeletsLoginFollowsARefusedOne(t *testing.T) {
	images, stale := newStore(t), image.Credentials{Username: "bob", Password: planted}
	for name, guard := range map[string]fault{"401": wantsPassword, "403": forbidsOthers, "token": wantsToken(false)} {
		for file, wrapping := range map[string]string{"var/lib/kubelet/config.json": `{"auths": %s}`, ".dockercfg": "%s"} {
			t.Run(name+" "+file, func(t *testing.T) {
				host, source := serve(t, images, guard).host(), newSource()
				source.Kubelet = &keychain.Kubelet{Root: t.TempDir()}
				source.DockerConfig = writeFile(t, `{"auths": `+storing(host, stale)+"}", t.TempDir(), "config.json")
				query := queryFor(host + "/tools:v1")
				wantNoSecret(t, source, query, "refused with the login from "+source.DockerConfig)

				path := writeFile(t, fmt.Sprintf(wrapping, storing(strings.Replace(host, "127", "*", 1)+"/too", right)), source.Kubelet.Root, file)
				warnings := warningsOf(&query)
				wantImage(t, source, query, images)
				if !strings.Contains(warnings.String(), source.DockerConfig) || !strings.Contains(warnings.String(), "it worked with the login from "+path) {
					t.Errorf("got the warnings %q", warnings)
				}
				wantFailure(t, source, given(query, stale), image.ErrDenied, "the argument auth")

				var offered []string
				check(t, source.WithLogins(t.Context(), query, func(login keychain.Login, _ error) error {
					if offered = append(offered, login.Username); login.Anonymous() {
						return nil
					}
					return image.ErrDenied
				}))
				if got := strings.Join(offered, ","); got != "bob,alice," {
					t.Errorf("a runtime was offered %q", got)
				}
			})
		}
	}
}

func TestAStaleLoginDoesNotBarAPublicImage(t *testing.T) {
	images, public := newStore(t), wantsToken(true)
	host := serve(t, images, func(w http.ResponseWriter, r *http.Request, n int) bool {
		_, _, given := r.BasicAuth()
		return given && answer(401)(w, r, n) || public(w, r, n)
	}).host()
	query := queryFor(host + "/tools:v1")
	query.Auth.ByRegistry = map[string]image.Credentials{host: right}
	wantImage(t, newSource(), query, images)
}

// withProvider gives a kubelet that is not running one provider, which logs its runs.
func withProvider(t *testing.T, settings, script string) (kubelet *keychain.Kubelet, runs func() string) {
	root := t.TempDir()
	log := writeFile(t, "", root, "runs")
	writeFile(t, fmt.Sprintf("#!/bin/sh\necho \"$1 $ZONE $(cat)\" >> %s\n%s", log, script), root, "bin/site")
	config := writeFile(t, "providers:\n- name: site\n  apiVersion: "+providerAPI+"\n  args: [get]\n  env: [{name: ZONE, value: north}]\n  "+settings, root, "providers/a.yaml")
	flags := fmt.Sprintf("KUBELET_EXTRA_ARGS=\"--image-credential-provider-config=%s --v 2 --image-credential-provider-bin-dir %s/bin\"\n", filepath.Dir(config), root)
	writeFile(t, flags, root, "etc/default/kubelet")
	return &keychain.Kubelet{Root: root}, func() string { return string(must(os.ReadFile(log))) }
}

func answering(host, caching string) string {
	return fmt.Sprintf(`echo '{"apiVersion": %q, "kind": "CredentialProviderResponse", %s, "auth": {%q: {"username": %q, "password": %q}}}'`,
		providerAPI, caching, host, right.Username, right.Password)
}

func TestCredentialProviders(t *testing.T) {
	images := newStore(t)
	host := serve(t, images, wantsPassword).host()
	matching, good := "matchImages: ['"+strings.Replace(host, "127", "*", 1)+"']", answering(host, `"cacheKeyType": "Image"`)
	for name, c := range map[string]struct{ settings, script, failure string }{
		"it answers":        {matching, good, ""},
		"another port":      {"matchImages: [127.0.0.1]", good, "none is known"},
		"another path":      {"matchImages: ['" + host + "/apps']", good, "none is known"},
		"only for pods":     {matching + "\n  tokenAttributes: {requireServiceAccount: true}", good, "none is known"},
		"it fails":          {matching, "echo hunter2; echo hunter2 >&2; exit 3", "provider site: exit status 3"},
		"it talks nonsense": {matching, "echo hunter2", "is not a CredentialProviderResponse"},
		"another version":   {matching, strings.Replace(good, "/v1", "/v1beta1", 1), "is not a CredentialProviderResponse"},
		"it never stops":    {matching, "yes hunter2", "wrote more than"},
		"a malformed file":  {"matchImages: *hunter2", good, "a.yaml"},
	} {
		t.Run(name, func(t *testing.T) {
			source, query := newSource(), queryFor(host+"/tools:v1")
			var runs func() string
			if source.Kubelet, runs = withProvider(t, c.settings, c.script); c.failure != "" {
				wantNoSecret(t, source, query, c.failure)
				return
			}
			wantImage(t, source, query, images)
			want := fmt.Sprintf(`get north {"apiVersion":%q,"image":"%s/tools","kind":"CredentialProviderRequest"}`, providerAPI, host)
			if !strings.HasPrefix(runs(), want) {
				t.Errorf("it was run as %s", runs())
			}
		})
	}
}

func TestACallThatEndsNamesTheProviderThatHeldItUp(t *testing.T) {
	host, source := serve(t, nil, wantsToken(false)).host(), newSource()
	var runs func() string
	source.Kubelet, runs = withProvider(t, "matchImages: ['"+host+"']", "sleep 600")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	go func() {
		defer cancel()
		for ctx.Err() == nil && runs() == "" {
			time.Sleep(time.Millisecond)
		}
	}()
	_, err := fetch(ctx, source, queryFor(host+"/tools:v1"))
	if !errors.Is(err, context.Canceled) || !strings.Contains(err.Error(), "provider site: it had not answered") {
		t.Errorf("got %v", err)
	}
}
