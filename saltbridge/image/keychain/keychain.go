// Package keychain finds the logins for a repository: those of the call,
// Docker's, and the kubelet's, with their helpers and providers.
package keychain

import (
	"context"
	"errors"
	"iter"

	"saltbridge/saltbridge/image"
)

// Keychain says where this host keeps logins. They are read on each use.
type Keychain struct {
	// DockerConfig is the path of Docker's config.json.
	DockerConfig string
	// Kubelet has the logins that are tried after Docker's.
	Kubelet *Kubelet
}

// Logins yields the logins for a repository, best first, and an error for each
// place that could not be read. A place is only consulted, and its programs
// only run, once the earlier logins have been passed over.
//
// The last login is the anonymous one, so that a stale login does not bar a
// public image. The argument auth is the only login of a call that has it.
func (k Keychain) Logins(ctx context.Context, name Repository, auth image.Auth) iter.Seq2[Login, error] {
	places := []func() ([]Login, error){
		func() ([]Login, error) { return callLogins(name, auth), nil },
		func() ([]Login, error) { return dockerLogins(ctx, k.DockerConfig, name) },
		func() ([]Login, error) { return k.Kubelet.storedLogins(name) },
		func() ([]Login, error) { return k.Kubelet.providedLogins(ctx, name) },
	}
	return func(yield func(Login, error) bool) {
		if auth.Given != nil {
			yield(Login{Credentials: *auth.Given, Origin: "the argument auth"}, nil)
			return
		}
		var seen Set
		for _, place := range places {
			found, err := place()
			if err != nil && !yield(Login{}, err) {
				return
			}
			for _, login := range found {
				if !login.Anonymous() && seen.Add(login) && !yield(login, nil) {
					return
				}
			}
		}
		yield(Login{}, nil)
	}
}

// Set holds logins that differ in their secrets.
type Set []Login

// Add reports whether the login is new.
func (s *Set) Add(login Login) bool {
	for _, known := range *s {
		if known.sameAs(login) {
			return false
		}
	}
	*s = append(*s, login)
	return true
}

func callLogins(name Repository, auth image.Auth) (logins []Login) {
	for _, key := range keysFor(auth.ByRegistry, name, wholeSegments) {
		logins = append(logins, Login{Credentials: auth.ByRegistry[key], Origin: "auth or the pillar docker-registries"})
	}
	return logins
}

// HasLogin reports whether the call itself brings a login for the query's repository.
func HasLogin(query image.Query) bool {
	return query.Auth.Given != nil || len(callLogins(nameOf(query.Reference), query.Auth)) > 0
}

// WithLogins calls pull with each login for the query's repository, for as long
// as it fails with image.ErrDenied. unreadable says which logins could not be
// read so far. When all are refused, it returns the first refusal.
func (k Keychain) WithLogins(ctx context.Context, query image.Query, pull func(login Login, unreadable error) error) error {
	var refusal, unreadable error
	for login, err := range k.Logins(ctx, nameOf(query.Reference), query.Auth) {
		if err != nil {
			unreadable = JoinErrors(unreadable, err)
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

// JoinErrors is errors.Join on one line, for errors that are only told.
func JoinErrors(earlier, next error) error {
	if earlier == nil {
		return next
	}
	return errors.New(earlier.Error() + "; " + next.Error())
}
