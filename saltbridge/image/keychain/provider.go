package keychain

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/program"
	"saltbridge/saltbridge/scalar"
)

// providerTimeout is the kubelet's.
const providerTimeout = time.Minute

// provider is an entry of the kubelet's CredentialProviderConfig.
type provider struct {
	Name                 string
	APIVersion           string
	MatchImages          []string
	DefaultCacheDuration string
	Args                 []string
	Env                  []struct{ Name, Value string }
	TokenAttributes      struct{ RequireServiceAccount bool }
}

// providerAnswer is a CredentialProviderResponse.
type providerAnswer struct {
	APIVersion, Kind            string
	CacheKeyType, CacheDuration string
	Auth                        map[string]image.Credentials
}

// providedLogins asks each of the kubelet's credential providers that is meant
// for the repository.
func (k *Kubelet) providedLogins(ctx context.Context, name Repository) (logins []Login, unreadable error) {
	if k == nil {
		return nil, nil
	}
	setup := k.setup()
	if setup.ProviderConfig == "" {
		return nil, nil
	}
	providers, err := readProviders(setup.ProviderConfig)
	if err != nil {
		return nil, fmt.Errorf("cannot use the kubelet's credential providers: %w", err)
	}
	for _, p := range providers {
		// Only a pod has a service account.
		if p.TokenAttributes.RequireServiceAccount || !p.serves(name) {
			continue
		}
		origin := "the kubelet's credential provider " + p.Name
		auth, err := k.answers.get(p, name, func() (providerAnswer, error) { return p.ask(ctx, setup, name) })
		if err != nil {
			unreadable = JoinErrors(unreadable, fmt.Errorf("cannot get a login from %s: %w", origin, err))
		}
		for _, key := range keysFor(auth, name, anyPrefix) {
			logins = append(logins, Login{Credentials: auth[key], Origin: origin})
		}
	}
	return logins, unreadable
}

// readProviders reads one file, or those in a folder.
func readProviders(path string) (providers []provider, err error) {
	files := []string{path}
	if entries, err := os.ReadDir(path); err == nil {
		files = nil
		for _, entry := range entries {
			if !entry.IsDir() && slices.Contains([]string{".json", ".yaml", ".yml"}, filepath.Ext(entry.Name())) {
				files = append(files, filepath.Join(path, entry.Name()))
			}
		}
	}
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		listed, err := parseProviders(string(text))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		providers = append(providers, listed...)
	}
	return providers, nil
}

func parseProviders(text string) ([]provider, error) {
	document, err := scalar.ParseYAML(text)
	if err != nil {
		return nil, err
	}
	value, err := document.Value()
	if err != nil {
		return nil, err
	}
	// The decoder's words could quote a secret from env.
	var config struct{ Providers []provider }
	if encoded, err := json.Marshal(value); err != nil || json.Unmarshal(encoded, &config) != nil {
		return nil, errors.New("it is not a CredentialProviderConfig; quote the numbers in args and env")
	}
	return config.Providers, nil
}

func (p provider) serves(name Repository) bool {
	return slices.ContainsFunc(p.MatchImages, func(pattern string) bool {
		key := parseLoginKey(pattern)
		return key.coversHost(name.Host) && anyPrefix(name.Path, key.Path)
	})
}

func (p provider) ask(ctx context.Context, setup kubeletSetup, name Repository) (providerAnswer, error) {
	if setup.ProviderBinDir == "" {
		return providerAnswer{}, errors.New("its folder is not known; set credential_provider_bin_dir")
	}
	if p.Name != filepath.Base(p.Name) {
		return providerAnswer{}, errors.New("its name is a path")
	}
	plugin := program.Command{Path: filepath.Join(setup.ProviderBinDir, p.Name), Args: p.Args}
	if plugin.Env = slices.Clone(setup.env); len(plugin.Env) == 0 {
		plugin.Env = os.Environ()
	}
	for _, variable := range p.Env {
		plugin.Env = append(plugin.Env, variable.Name+"="+variable.Value)
	}
	request, err := json.Marshal(map[string]string{"apiVersion": p.APIVersion, "kind": "CredentialProviderRequest",
		"image": name.String()})
	if err != nil {
		return providerAnswer{}, err
	}
	plugin.Stdin = string(request) + "\n"
	output, err := runPlugin(ctx, plugin, providerTimeout)
	if err != nil {
		return providerAnswer{}, err
	}
	var answer providerAnswer
	if json.Unmarshal(output, &answer) != nil || answer.Kind != "CredentialProviderResponse" || answer.APIVersion != p.APIVersion {
		return providerAnswer{}, fmt.Errorf("its answer is not a CredentialProviderResponse of %s", p.APIVersion)
	}
	return answer, nil
}

// providerCache keeps answers in memory for as long as they ask to be kept.
type providerCache struct {
	mu      sync.Mutex
	entries map[providerCacheKey]providerCacheEntry
}

type providerCacheKey struct {
	// provider is its whole entry, so that a change to that counts at once.
	provider string
	scope    string
}

type providerCacheEntry struct {
	auth    map[string]image.Credentials
	expires time.Time
}

func (c *providerCache) get(p provider, name Repository, ask func() (providerAnswer, error)) (map[string]image.Credentials, error) {
	entry := fmt.Sprintf("%#v", p)
	scopes := map[string]string{"Image": name.String(), "Registry": name.Host, "Global": ""}
	for _, keyType := range []string{"Image", "Registry", "Global"} {
		if auth, found := c.find(providerCacheKey{entry, scopes[keyType]}); found {
			return auth, nil
		}
	}
	answer, err := ask()
	if err != nil {
		return nil, err
	}
	duration, err := time.ParseDuration(cmp.Or(answer.CacheDuration, p.DefaultCacheDuration))
	if scope, known := scopes[answer.CacheKeyType]; known && err == nil {
		c.keep(providerCacheKey{entry, scope}, providerCacheEntry{answer.Auth, time.Now().Add(duration)})
	}
	return answer.Auth, nil
}

func (c *providerCache) find(key providerCacheKey) (map[string]image.Credentials, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	entry := c.entries[key]
	return entry.auth, time.Now().Before(entry.expires)
}

func (c *providerCache) keep(key providerCacheKey, entry providerCacheEntry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries == nil {
		c.entries = map[providerCacheKey]providerCacheEntry{}
	}
	maps.DeleteFunc(c.entries, func(_ providerCacheKey, old providerCacheEntry) bool { return time.Now().After(old.expires) })
	c.entries[key] = entry
}
