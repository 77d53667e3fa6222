package once

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"time"

	"saltbridge/saltbridge/durable"
)

// A record of format 1 is filed under a hash of the run's arguments, and holds
// only the job and the time. So it can be migrated only by a call that brings
// those arguments, and has a name only while its job is in the history.

// Format1 says where a run's success is if it was stored in format 1.
type Format1 struct {
	// Token is empty for a run that could not have been.
	Token string
	// NotBefore rules out a success from before the run's cluster was built.
	NotBefore time.Time
}

// migrate files the run's success of format 1 under its name, if that was the
// last one there.
func (g *Guard) migrate(earlier Format1) (*Record, error) {
	s := g.Store
	if earlier.Token == "" || g.Run.Key != "" || exists(s.voidPath(g.Run.Function, g.Run.Name)) {
		return nil, nil
	}
	path := filepath.Join(s.Dir, earlier.Token+".json")
	var record Record
	switch err := durable.ReadJSON(path, 1, &record); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, unreadable(g.Run.Name, err)
	case record.Finished.Before(earlier.NotBefore):
		return nil, nil
	}
	// With a scope, a later success under the name may have been in another place.
	if g.Run.Scope == "" {
		for _, other := range s.format1Records() {
			if other.Function == g.Run.Function && other.Name == g.Run.Name && other.Finished.After(record.Finished) {
				return nil, nil
			}
		}
	}
	record.Run = g.Run
	// If the disk is full, the old record still stands and a later call moves it.
	if !g.DryRun && s.write(record) == nil {
		_ = durable.Remove(path)
	}
	return &record, nil
}

// format1Records returns the records by path. A damaged one is empty.
func (s Store) format1Records() map[string]Record {
	records := map[string]Record{}
	for _, path := range s.glob("[^.]*.json") {
		if strings.HasSuffix(path, ".owed.json") {
			continue
		}
		var record Record
		if durable.ReadJSON(path, 1, &record) == nil {
			record.Function, record.Name = s.NameOf(record.Job)
		}
		records[path] = record
	}
	return records
}

// SucceededInFormat1 records the success of a job that was begun with a token.
func (s Store) SucceededInFormat1(token, job string) error {
	record := map[string]any{"format": 1, "job": job, "finished": time.Now().UTC().Truncate(time.Second)}
	if err := durable.WriteJSON(filepath.Join(s.Dir, token+".json"), record); err != nil {
		return fmt.Errorf("cannot record the success: %w", err)
	}
	return nil
}

// voidPath is the file whose presence says that no record of format 1 stands for the name.
func (s Store) voidPath(function, name string) string {
	return filepath.Join(s.Dir, s.prefix(function, name)+".void")
}
