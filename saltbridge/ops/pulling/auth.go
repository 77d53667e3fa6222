package pulling

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/keychain"
)

// AuthArgs are the arguments that carry registry logins. They are no part of a
// job's fingerprint, so that not even a hash of a password is stored.
type AuthArgs struct {
	Auth       *RegistryAuth `arg:"auth" json:"-" help:"The login for the image's registry. When unset: the pillar docker-registries, Docker's config.json, then the kubelet's logins."`
	Registries PillarLogins  `arg:"registries" json:"-" help:"Logins by registry. Salt fills this in from the pillar docker-registries."`
}

// RegistryAuth is the argument auth.
type RegistryAuth struct {
	Username      string `arg:"username" help:"The user's name."`
	Password      string `arg:"password,secret" json:"-" help:"The password or access token."`
	IdentityToken string `arg:"identity_token,secret" json:"-" help:"An OAuth refresh token, in place of the password."`
	Registry      string `arg:"registry" help:"Use the login for this HOST[:PORT][/PATH] alone. When unset: for the registry of each image in the call."`
}

// Validate checks that the login is whole.
func (a *RegistryAuth) Validate() error {
	// A YAML block ends with a newline, and no password does.
	a.Password, a.IdentityToken = strings.TrimRight(a.Password, "\r\n"), strings.TrimSpace(a.IdentityToken)
	if a.IdentityToken == "" && (a.Username == "" || a.Password == "") {
		return errors.New("want username and password, or identity_token")
	}
	return nil
}

func (a *AuthArgs) imageAuth() image.Auth {
	auth := image.Auth{ByRegistry: map[string]image.Credentials{}}
	maps.Copy(auth.ByRegistry, a.Registries)
	if a.Auth == nil {
		return auth
	}
	given := image.Credentials{Username: a.Auth.Username, Password: a.Auth.Password, IdentityToken: a.Auth.IdentityToken}
	if a.Auth.Registry == "" {
		auth.Given = &given
	} else {
		auth.ByRegistry[keychain.Key(a.Auth.Registry)] = given
	}
	return auth
}

// PillarLogins is Salt's docker-registries pillar, keyed by registry.LoginKey.
// It comes with every call, so an entry that holds no login is passed over: it
// must not fail the states of other registries.
type PillarLogins map[string]image.Credentials

func (*PillarLogins) ArgType() string { return "map from registry to {username, password}" }

func (p *PillarLogins) DecodeArg(value any) error {
	entries, ok := value.(map[string]any)
	if !ok {
		return errors.New("want a map from each registry's address to its username and password")
	}
	*p = PillarLogins{}
	for _, address := range slices.Sorted(maps.Keys(entries)) {
		entry, _ := entries[address].(map[string]any)
		login := image.Credentials{
			Username:      strings.TrimSpace(pillarText(entry["username"])),
			Password:      pillarText(entry["password"]),
			IdentityToken: cmp.Or(pillarText(entry["identitytoken"]), pillarText(entry["identity_token"])),
		}
		if username, password, err := keychain.SplitBasic(pillarText(entry["auth"])); err == nil {
			login.Username, login.Password = username, password
		}
		if login.Password != "" || login.IdentityToken != "" {
			(*p)[keychain.Key(address)] = login
		}
	}
	return nil
}

// pillarText accepts an unquoted number, as Salt's docker.login does.
func pillarText(value any) string {
	if number, ok := value.(int64); ok {
		return strconv.FormatInt(number, 10)
	}
	text, _ := value.(string)
	return strings.TrimRight(text, "\r\n")
}
