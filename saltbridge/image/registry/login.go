package registry

import (
	"context"
	"encoding/base64"
	"errors"
	"iter"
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
	return scrub(text, l.Basic(), l.Password, l.IdentityToken, l.RegistryToken)
}

func scrub(text string, secrets ...string) string {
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

// logins yields the logins for a repository, best first, and an error for each
// place that could not be read. A place is only consulted, and its programs
// only run, once the earlier logins have been passed over.
//
// The last login is the anonymous one, so that a stale login does not bar a
// public image. The argument auth is the only login of a call that has it.
func (s *Settings) logins(ctx context.Context, name repositoryName, auth image.Auth) iter.Seq2[Login, error] {
	places := []func() ([]Login, error){
		func() ([]Login, error) { return callLogins(name, auth), nil },
		func() ([]Login, error) { return dockerLogins(ctx, s.DockerConfig, name) },
		func() ([]Login, error) { return s.Kubelet.storedLogins(name) },
		func() ([]Login, error) { return s.Kubelet.providedLogins(ctx, name) },
	}
	return func(yield func(Login, error) bool) {
		if auth.Given != nil {
			yield(Login{Credentials: *auth.Given, Origin: "the argument auth"}, nil)
			return
		}
		var seen loginSet
		for _, place := range places {
			found, err := place()
			if err != nil && !yield(Login{}, err) {
				return
			}
			for _, login := range found {
				if !login.Anonymous() && seen.add(login) && !yield(login, nil) {
					return
				}
			}
		}
		yield(Login{}, nil)
	}
}

type loginSet []Login

// add reports whether the login is new.
func (s *loginSet) add(login Login) bool {
	for _, known := range *s {
		if known.sameAs(login) {
			return false
		}
	}
	*s = append(*s, login)
	return true
}

func callLogins(name repositoryName, auth image.Auth) (logins []Login) {
	for _, key := range keysFor(auth.ByRegistry, name, wholeSegments) {
		logins = append(logins, Login{Credentials: auth.ByRegistry[key], Origin: "auth or the pillar docker-registries"})
	}
	return logins
}

// HasLogin reports whether the call itself brings a login for the query's repository.
func HasLogin(query image.Query) bool {
	return query.Auth.Given != nil || len(callLogins(nameOf(query.Reference), query.Auth)) > 0
}

// Login returns the first login for the query's repository. If there is none,
// the error says what could not be read.
func (s *Settings) Login(ctx context.Context, query image.Query) (first Login, err error) {
	err = s.WithLogins(ctx, query, func(login Login, unreadable error) error {
		if first = login; login.Anonymous() {
			return unreadable
		}
		return nil
	})
	return first, err
}

// WithLogins calls pull with each login for the query's repository, for as long
// as it fails with image.ErrDenied. unreadable says which logins could not be
// read so far. When all are refused, it returns the first refusal.
func (s *Settings) WithLogins(ctx context.Context, query image.Query, pull func(login Login, unreadable error) error) error {
	var refusal, unreadable error
	for login, err := range s.logins(ctx, nameOf(query.Reference), query.Auth) {
		if err != nil {
			unreadable = joinErrors(unreadable, err)
			continue
		}
		if err = pull(login, unreadable); !errors.Is(err, image.ErrDenied) {
			return err
		}
		if refusal == nil {
			refusal = err
		}
	}
	return refusal
}

// joinErrors is errors.Join on one line, for errors that are only told.
func joinErrors(earlier, next error) error {
	if earlier == nil {
		return next
	}
	return errors.New(earlier.Error() + "; " + next.Error())
}
