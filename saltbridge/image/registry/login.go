package registry

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"saltbridge/saltbridge/image"
)

// Login is what proves an identity to a registry. The zero Login is anonymous.
type Login struct {
	image.Credentials
	// RegistryToken is a bearer token that the registry takes as it is.
	RegistryToken string
	// Origin says where the login came from, for messages.
	Origin string
}

// String keeps a login's secrets out of anything that prints it.
func (l Login) String() string {
	if l.Anonymous() {
		return "no login"
	}
	return "the login from " + l.Origin
}

// Anonymous reports whether the login proves nothing.
func (l Login) Anonymous() bool {
	return l.Password == "" && l.IdentityToken == "" && l.RegistryToken == ""
}

// Basic is the login in the encoding of HTTP and of config.json.
func (l Login) Basic() string {
	return base64.StdEncoding.EncodeToString([]byte(l.Username + ":" + l.Password))
}

// Scrub removes the login's secrets from what a server said.
func (l Login) Scrub(text string) string {
	if l.Anonymous() {
		return text
	}
	for _, secret := range []string{l.Basic(), l.Password, l.IdentityToken, l.RegistryToken} {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "***")
		}
	}
	return text
}

// Login returns the first login for the query's repository.
func (s *Settings) Login(ctx context.Context, query image.Query) (Login, error) {
	return s.login(ctx, query.Reference.Registry, query.Auth)
}

// WithLogins calls pull with the login for the query's repository.
func (s *Settings) WithLogins(ctx context.Context, query image.Query, pull func(login Login, unreadable error) error) error {
	return pull(s.Login(ctx, query))
}

// HasLogin reports whether the call itself brings a login for the query's repository.
func HasLogin(query image.Query) bool {
	_, known := query.Auth.ByRegistry[HostOf(query.Reference.Registry)]
	return known || query.Auth.Given != nil
}

func (s *Settings) login(ctx context.Context, host string, auth image.Auth) (Login, error) {
	if auth.Given != nil {
		return Login{Credentials: *auth.Given, Origin: "the argument auth"}, nil
	}
	if credentials, ok := auth.ByRegistry[HostOf(host)]; ok {
		return Login{Credentials: credentials, Origin: "auth or the pillar docker-registries"}, nil
	}
	return s.storedLogin(ctx, HostOf(host))
}

// dockerConfig is the part of config.json that holds logins. Docker's own
// reader is not used, since it runs helpers without a deadline.
type dockerConfig struct {
	Auths map[string]struct {
		image.Credentials
		Auth, RegistryToken string
	}
	CredsStore  string
	CredHelpers map[string]string
}

func (s *Settings) storedLogin(ctx context.Context, host string) (Login, error) {
	text, err := os.ReadFile(s.DockerConfig)
	if errors.Is(err, fs.ErrNotExist) {
		return Login{}, nil
	}
	if err != nil {
		return Login{}, fmt.Errorf("cannot read Docker's logins: %w", err)
	}
	login, helper, err := parseDockerConfig(text, host)
	if err != nil {
		return Login{}, fmt.Errorf("cannot use %s: %w", s.DockerConfig, err)
	}
	login.Origin = s.DockerConfig
	if helper == "" {
		return login, nil
	}
	helped, err := askHelper(ctx, "docker-credential-"+helper, host)
	if helped.Anonymous() && !login.Anonymous() {
		return login, nil
	}
	return helped, err
}

// parseDockerConfig returns the host's login, and the helper that may have a better one.
func parseDockerConfig(text []byte, host string) (login Login, helper string, err error) {
	var config dockerConfig
	text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\ufeff")))
	// The decoder's own message may quote a part of a secret.
	if len(text) > 0 && json.Unmarshal(text, &config) != nil {
		return Login{}, "", errors.New("it is not the JSON that docker login writes")
	}
	stored := entryFor(config.Auths, host)
	login = Login{Credentials: stored.Credentials, RegistryToken: stored.RegistryToken}
	if stored.Auth != "" {
		if login.Username, login.Password, err = SplitBasic(stored.Auth); err != nil {
			return Login{}, "", fmt.Errorf("the entry for %s: %w", host, err)
		}
	}
	helper = cmp.Or(entryFor(config.CredHelpers, host), config.CredsStore)
	if strings.ContainsRune(helper, '/') {
		return Login{}, "", fmt.Errorf("the helper's name %q is a path", helper)
	}
	return login, helper, nil
}

// SplitBasic undoes Login.Basic.
func SplitBasic(encoded string) (username, password string, err error) {
	decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimSpace(encoded), "="))
	username, password, found := strings.Cut(string(decoded), ":")
	if err != nil || !found {
		return "", "", errors.New(`"auth" is not USER:PASSWORD in base64`)
	}
	// `echo user:password | base64` leaves a newline.
	return username, strings.TrimRight(password, "\r\n"), nil
}

func entryFor[V any](entries map[string]V, host string) V {
	if _, exact := entries[host]; !exact {
		for _, address := range slices.Sorted(maps.Keys(entries)) {
			if HostOf(address) == host {
				return entries[address]
			}
		}
	}
	return entries[host]
}

// ServerAddress is the key under which Docker keeps a registry's login.
func ServerAddress(host string) string {
	if HostOf(host) == hub {
		return "https://index.docker.io/v1/"
	}
	return host
}

const helperTimeout = 30 * time.Second

// askHelper runs a credential helper. Its output is never quoted in an error.
func askHelper(ctx context.Context, program, host string) (Login, error) {
	ctx, cancel := context.WithTimeout(ctx, helperTimeout)
	defer cancel()
	command := exec.CommandContext(ctx, program, "get")
	command.Stdin = strings.NewReader(ServerAddress(host))
	command.WaitDelay = time.Second
	output, err := command.Output()
	var answer struct{ Username, Secret string }
	switch {
	case err != nil && bytes.Contains(output, []byte("credentials not found")):
		return Login{}, nil
	case err != nil:
		return Login{}, fmt.Errorf("cannot get a login from %s: %w", program, cmp.Or(ctx.Err(), err))
	case json.Unmarshal(output, &answer) != nil:
		return Login{}, fmt.Errorf("cannot get a login from %s: its answer is not JSON", program)
	case answer.Username == "<token>":
		return Login{Credentials: image.Credentials{IdentityToken: answer.Secret}, Origin: program}, nil
	}
	return Login{Credentials: image.Credentials{Username: answer.Username, Password: answer.Secret}, Origin: program}, nil
}
