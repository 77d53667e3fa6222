// Package registry reads manifests and blobs from image registries, through
// their mirrors, with retries and with the logins that the host has.
package registry

import (
	"net/url"
	"time"

	"saltbridge/saltbridge/image/keychain"
)

// Settings says how registries are reached. The files that it names are read
// for each Repository, so a change to them needs no restart.
type Settings struct {
	// Hosts is keyed by HostOf a registry or mirror.
	Hosts map[string]Host
	// CertDirs are laid out like /etc/docker/certs.d or /etc/containerd/certs.d.
	CertDirs []string
	keychain.Keychain
	// Manifests spares the registry requests for what the host already has.
	Manifests Manifests
	// Proxy picks the proxy for an address; nil means that there is none.
	Proxy func(*url.URL) (*url.URL, error)
	// Retries is how often a request that makes no progress is repeated.
	Retries int
	// FirstPause is the wait before the first retry; each further one doubles.
	FirstPause time.Duration
	// StallTimeout is how long a connection may stay silent.
	StallTimeout time.Duration
}

// Host holds the settings of one registry or mirror.
type Host struct {
	// Mirrors are URLs, tried in order before the registry itself.
	Mirrors []string
	// PlainHTTP allows HTTP when the host does not speak TLS.
	PlainHTTP bool
	TLS
}

// TLS names the files that secure a connection.
type TLS struct {
	CAFiles    []string
	KeyPairs   []KeyPair
	SkipVerify bool
}

// KeyPair is a client certificate. Both paths may name one file.
type KeyPair struct{ Cert, Key string }
