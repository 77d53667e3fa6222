package keychain

import (
	"encoding/base64"
	"errors"
	"strings"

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

// Scrub removes the login's secrets from what a server said.
func (l Login) Scrub(text string) string {
	if l.Anonymous() {
		return text
	}
	return Scrub(text, l.Basic(), l.Password, l.IdentityToken, l.RegistryToken)
}

// Scrub masks each of the secrets in the text.
func Scrub(text string, secrets ...string) string {
	for _, secret := range secrets {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "***")
		}
	}
	return text
}

// sameAs ignores where the two logins were found.
func (l Login) sameAs(other Login) bool {
	return l.Credentials == other.Credentials && l.RegistryToken == other.RegistryToken
}
