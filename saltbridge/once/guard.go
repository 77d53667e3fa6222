package once

import (
	"fmt"
	"path/filepath"

	"saltbridge/saltbridge/durable"
)

// Guard decides for one call whether an earlier success stands for its run.
type Guard struct {
	Store Store
	// Run may lack Scope and Digest until Standing is called.
	Run Run
	Job string
	// Triggered says that a watch of the calling state has fired.
	Triggered, DryRun bool
}

const triggerFormat = 1

// trigger is a watch that has fired, and whose run has not begun.
type trigger struct {
	Format int    `json:"format"`
	Job    string `json:"job"`
}

// NoteTrigger durably records that a watch has fired, which it does only once.
// It is called before the job has its locks, so it leaves the record alone.
func (g *Guard) NoteTrigger() error {
	if err := durable.WriteJSON(g.triggerPath(), trigger{Format: triggerFormat, Job: g.Job}); err != nil {
		return fmt.Errorf("cannot record that a watch has fired: %w", err)
	}
	return nil
}

// Fired reports whether a watch asks for a run, in this call or in an earlier
// one that failed before it began.
func (g *Guard) Fired() bool { return g.Triggered || exists(g.triggerPath()) }

// Standing returns the success that makes the run needless, or nil.
func (g *Guard) Standing(earlier Format1) (*Record, error) {
	if g.Fired() {
		return nil, nil
	}
	last, err := g.Store.Last(g.Run)
	if last == nil && err == nil {
		return g.migrate(earlier)
	}
	if err != nil || last.Due || !g.Run.Same(last.Run) {
		return nil, err
	}
	return last, nil
}

// Begin comes just before the run. One that a watch asked for stays due until
// it has succeeded.
func (g *Guard) Begin() error {
	if !g.Fired() {
		return nil
	}
	if err := g.Store.MakeDue(g.Run); err != nil {
		return err
	}
	return g.ClearTrigger()
}

// ClearTrigger forgets the fired watch, once a record says that the run is due.
func (g *Guard) ClearTrigger() error {
	if err := durable.Remove(g.triggerPath()); err != nil {
		return fmt.Errorf("cannot record that the watch is served: %w", err)
	}
	return nil
}

func (g *Guard) triggerPath() string {
	return filepath.Join(g.Store.Dir, g.Store.Digest(g.Run.Function, g.Run.Name, g.Run.StateID)+".owed.json")
}
