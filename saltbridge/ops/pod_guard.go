package ops

import (
	"path/filepath"

	"saltbridge/saltbridge/container"
	"saltbridge/saltbridge/op"
)

func (h *Host) containerOnce() container.Once {
	return container.Once{Dir: filepath.Join(h.Config.StateDir, "once"), Key: h.Key}
}

// onceGuard lets an earlier success stand for a run, unless a watch has fired
// since. It is nil for a call without the argument once.
type onceGuard struct {
	store          container.Once
	call           *op.Call
	function, name string
}

func (h *Host) onceGuard(call *op.Call, function, name string, once bool) *onceGuard {
	if !once {
		return nil
	}
	return &onceGuard{store: h.containerOnce(), call: call, function: function, name: name}
}

// caller names the state. A run's own token would not do for a debt, since it
// takes an engine or a registry to learn the image.
func (g *onceGuard) caller() (string, error) {
	return g.store.Token(g.function, g.name, g.call.StateID)
}

// noteTrigger is Spec.NoteTrigger.
func (g *onceGuard) noteTrigger() error {
	if g == nil {
		return nil
	}
	caller, err := g.caller()
	if err != nil {
		return err
	}
	return g.store.Owe(caller, g.call.JobID)
}

// standing returns the success that makes the run needless, or nil.
func (g *onceGuard) standing(token string) (*container.Success, error) {
	caller, err := g.caller()
	if err != nil || g.call.Triggered {
		return nil, err
	}
	if owed, err := g.store.Owed(caller); owed || err != nil {
		return nil, err
	}
	return g.store.Lookup(token)
}

// begin comes just before the run, which stays due until it has succeeded.
func (g *onceGuard) begin(token string) error {
	if g == nil {
		return nil
	}
	caller, err := g.caller()
	if err != nil {
		return err
	}
	if err := g.store.Forget(token); err != nil {
		return err
	}
	return g.store.Settle(caller)
}
