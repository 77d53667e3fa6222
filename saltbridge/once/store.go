// Package once remembers the last success under each name, so that a run which
// has been done is not done again.
package once

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"saltbridge/saltbridge/durable"
)

const recordFormat = 2

// Store keeps one file for each name.
type Store struct {
	Dir string
	// Key keeps anyone who sees a digest from testing guesses at the arguments.
	Key []byte
	// NameOf looks a job up in the history, and returns "" if it has left it.
	NameOf func(job string) (function, name string)
}

// Run says which work a call asks for. It holds no secret, so a job's facts may keep it.
type Run struct {
	Function string `json:"function"`
	Name     string `json:"name"`
	// Scope tells apart the places in which one name runs, such as clusters.
	Scope string `json:"scope,omitempty"`
	// Key is the caller's own word for the work. With one, Digest does not count.
	Key    string `json:"key,omitempty"`
	Digest string `json:"digest,omitempty"`
	// Image is for people who list the records.
	Image string `json:"image,omitempty"`
	// StateID and RunID are those of the calling Salt state.
	StateID string `json:"state_id,omitempty"`
	RunID   string `json:"run_id,omitempty"`
}

// Same reports whether two runs under one name are the same work.
func (r Run) Same(other Run) bool {
	if r.Key != "" {
		return r.Key == other.Key
	}
	return r.Digest != "" && r.Digest == other.Digest
}

// Record is the last success under a name.
type Record struct {
	Format int `json:"format"`
	Run
	Job      string    `json:"job"`
	Finished time.Time `json:"finished"`
	// Due says that the success does not stand, since a repeat has begun.
	Due bool `json:"due,omitempty"`
}

// Digest is a keyed hash of the parts' JSON, and is safe to store. Give it only
// plain values and maps: a struct would make it depend on Go's names.
func (s Store) Digest(parts ...any) string {
	mac := hmac.New(sha256.New, s.Key)
	for _, part := range slices.Concat([]any{"once"}, parts) {
		if err := json.NewEncoder(mac).Encode(part); err != nil {
			panic(err) // The request's fingerprint has encoded the same values.
		}
	}
	return hex.EncodeToString(mac.Sum(nil))
}

// Last returns the record under the run's name, or nil.
func (s Store) Last(run Run) (*Record, error) {
	var record Record
	err := durable.ReadJSON(s.path(run), recordFormat, &record)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, unreadable(run.Name, err)
	}
	return &record, nil
}

func unreadable(name string, err error) error {
	// A damaged record is never passed over, since that could run a migration twice.
	if errors.Is(err, durable.ErrDamaged) {
		return fmt.Errorf("cannot tell whether it has run before: %w; `saltbridge forget_once %q` lets it run again", err, name)
	}
	return fmt.Errorf("cannot tell whether it has run before: %w", err)
}

// Succeeded durably makes the run the last success under its name. It returns a
// warning, or "".
func (s Store) Succeeded(run Run, job string) (warning string, err error) {
	// A record that cannot be read is replaced all the same.
	if last, _ := s.Last(run); last != nil && run.RunID != "" && last.RunID == run.RunID && last.StateID != run.StateID {
		warning = fmt.Sprintf("The states %q and %q share the name %q, so each makes the other run again. Give each a name of its own.",
			last.StateID, run.StateID, run.Name)
	}
	record := Record{Run: run, Job: job, Finished: time.Now().UTC().Truncate(time.Second)}
	if err := s.write(record); err != nil {
		return "", fmt.Errorf("cannot record the success: %w", err)
	}
	return warning, nil
}

// MakeDue has the run's name run again, whatever its next arguments are.
func (s Store) MakeDue(run Run) error {
	record, err := s.Last(run)
	if err != nil && !errors.Is(err, durable.ErrDamaged) {
		return err
	}
	if record == nil {
		record = &Record{Run: run}
	}
	record.Due = true
	if err := s.write(*record); err != nil {
		return fmt.Errorf("cannot record that the run is due: %w", err)
	}
	return nil
}

func (s Store) write(record Record) error {
	record.Format = recordFormat
	path := s.path(record.Run)
	// A crash in an earlier write leaves a temporary file.
	for _, temporary := range s.glob("names/." + filepath.Base(path) + "*") {
		_ = os.Remove(temporary)
	}
	return durable.WriteJSON(path, record)
}

// path starts with a hash of the function and the name, so that a name's files
// are found without reading them.
func (s Store) path(run Run) string {
	return filepath.Join(s.Dir, s.prefix(run.Function, run.Name)+"."+s.Digest(run.Scope)[:16]+".json")
}

func (s Store) prefix(function, name string) string { return "names/" + s.Digest(function, name)[:32] }

func (s Store) glob(pattern string) []string {
	paths, _ := fs.Glob(os.DirFS(s.Dir), pattern) // The patterns are well-formed.
	for i, path := range paths {
		paths[i] = filepath.Join(s.Dir, path)
	}
	return paths
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
