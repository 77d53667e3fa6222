package keychain

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/program"
	"saltbridge/saltbridge/scalar"
)

// dockerConfig is the part of config.json that holds logins. Docker's own
// reader is not used, since it runs helpers without a deadline.
type dockerConfig struct {
	Auths       map[string]storedLogin
	CredsStore  string
	CredHelpers map[string]string
}

type storedLogin struct {
	image.Credentials
	Auth, RegistryToken string
}

// readLoginFile leaves into alone if the file is missing or empty.
func readLoginFile(path string, into any) error {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("cannot read a file of logins: %w", err)
	}
	text = []byte(scalar.Trim(string(text)))
	// The decoder's own message may quote a part of a secret.
	if len(text) > 0 && json.Unmarshal(text, into) != nil {
		return fmt.Errorf("cannot use %s: it is not the JSON that docker login writes", path)
	}
	return nil
}

// dockerLogins puts a helper's login after those that are stored for a path
// below the host, which are closer, and before the others.
func dockerLogins(ctx context.Context, path string, name Repository) ([]Login, error) {
	var config dockerConfig
	if err := readLoginFile(path, &config); err != nil {
		return nil, err
	}
	keys := keysFor(config.Auths, name, wholeSegments)
	logins, unreadable := decodeLogins(config.Auths, keys, path)
	helper := config.CredsStore
	if keys := keysFor(config.CredHelpers, name, wholeSegments); len(keys) > 0 {
		helper = config.CredHelpers[keys[0]]
	}
	if helper == "" {
		return logins, unreadable
	}
	if strings.ContainsRune(helper, '/') {
		return logins, fmt.Errorf("cannot use %s: the helper's name %q is a path", path, helper)
	}
	// With a helper, an entry is empty, and its key is what the helper is asked for.
	command, position := "docker-credential-"+helper, 0
	for ; position < len(keys) && parseLoginKey(keys[position]).Path != ""; position++ {
		if logins[position].Anonymous() {
			logins[position], _ = askHelper(ctx, command, keys[position]) // A broken helper is reported below.
		}
	}
	helped, err := askHelper(ctx, command, ServerAddress(name.Host))
	if err != nil {
		unreadable = JoinErrors(unreadable, err)
	}
	return slices.Insert(logins, position, helped), unreadable
}

// decodeLogins gives a login for each key; that of a malformed entry is anonymous.
func decodeLogins(entries map[string]storedLogin, keys []string, path string) (logins []Login, unreadable error) {
	for _, key := range keys {
		stored := entries[key]
		login := Login{Credentials: stored.Credentials, RegistryToken: stored.RegistryToken, Origin: path}
		if stored.Auth != "" {
			var err error
			if login.Username, login.Password, err = SplitBasic(stored.Auth); err != nil {
				unreadable = fmt.Errorf("cannot use %s: the entry for %s: %w", path, HostOf(key), err)
			}
		}
		logins = append(logins, login)
	}
	return logins, unreadable
}

// ServerAddress is the key under which Docker keeps a registry's login.
func ServerAddress(host string) string {
	if HostOf(host) == Hub {
		return "https://index.docker.io/v1/"
	}
	return host
}

const helperTimeout = 30 * time.Second

// askHelper runs a credential helper. Its output is never quoted in an error.
func askHelper(ctx context.Context, command, address string) (Login, error) {
	output, err := runPlugin(ctx, program.Command{Path: command, Args: []string{"get"}, Stdin: address}, helperTimeout)
	var answer struct{ Username, Secret string }
	switch {
	case err != nil && bytes.Contains(output, []byte("credentials not found")):
		return Login{}, nil
	case err != nil:
		return Login{}, fmt.Errorf("cannot get a login from %s: %w", command, err)
	case json.Unmarshal(output, &answer) != nil:
		return Login{}, fmt.Errorf("cannot get a login from %s: its answer is not JSON", command)
	case answer.Username == "<token>":
		return Login{Credentials: image.Credentials{IdentityToken: answer.Secret}, Origin: command}, nil
	}
	return Login{Credentials: image.Credentials{Username: answer.Username, Password: answer.Secret}, Origin: command}, nil
}
