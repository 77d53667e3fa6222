// Package ops is the catalogue: each operation's declaration, and the glue to
// its drivers. families.go lists them.
package ops

import (
	"log/slog"

	"saltbridge/saltbridge/config"
	"saltbridge/saltbridge/op"
)

// Host is what operations share. The catalogue is built from an empty Host,
// for help and generated files, so a declaration must not read it; it is
// filled in before the first call.
type Host struct {
	Version string
	Config  *config.Config
	// InstanceID is the state folder's random id, for labels and ownership.
	InstanceID string
	// Key is the state folder's secret, for fingerprints that are stored.
	Key []byte
	Log *slog.Logger
	// NameOfJob looks a job up in the history.
	NameOfJob func(id string) (function, name string)
	// DaemonError is why the command line, running "doctor" itself, reached no daemon.
	DaemonError error

	images     lazyImageStore
	runtimeSet lazyRuntimes

	// catalogue serves operations that are made of others.
	catalogue op.Catalogue
}

// Catalogue declares every operation.
func Catalogue(host *Host) op.Catalogue {
	catalogue := op.Catalogue{}
	for _, family := range families {
		catalogue.Add(family(host)...)
	}
	for _, operation := range catalogue {
		operation.Foresee(mayBeProvided)
	}
	host.catalogue = catalogue
	return catalogue
}
