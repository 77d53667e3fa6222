package container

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
	"reflect"
	"slices"
	"time"

	"saltbridge/saltbridge/durable"
)

const onceFormat = 1

// Once remembers which runs have succeeded, and which are owed all the same, in
// one file for each.
type Once struct {
	Dir string
	// Key keeps anyone who sees a token from testing guesses at its arguments.
	Key []byte
}

// Success is all that is kept of a run.
type Success struct {
	Format   int       `json:"format"`
	Job      string    `json:"job"`
	Finished time.Time `json:"finished"`
}

// Token names a run by the JSON encoding of its parts. It is safe to store.
// A struct's zero fields do not count, so that a release which adds an argument
// does not run everything again.
func (o Once) Token(parts ...any) (string, error) {
	if len(o.Key) == 0 {
		return "", errors.New("cannot identify the run: the state folder has no key")
	}
	mac := hmac.New(sha256.New, o.Key)
	for _, part := range slices.Concat([]any{"once"}, parts) {
		if err := json.NewEncoder(mac).Encode(withoutZeroFields(part)); err != nil {
			return "", fmt.Errorf("cannot identify the run: %w", err)
		}
	}
	return hex.EncodeToString(mac.Sum(nil)), nil
}

func withoutZeroFields(part any) any {
	value := reflect.Indirect(reflect.ValueOf(part))
	if _, encodesItself := part.(json.Marshaler); encodesItself || value.Kind() != reflect.Struct {
		return part
	}
	fields := map[string]any{}
	for _, field := range reflect.VisibleFields(value.Type()) {
		flattened := field.Anonymous && field.Type.Kind() == reflect.Struct
		if member, err := value.FieldByIndexErr(field.Index); err == nil && field.IsExported() && !flattened && !member.IsZero() {
			fields[field.Name] = member.Interface()
		}
	}
	return fields
}

// Lookup returns the run's earlier success, or nil.
func (o Once) Lookup(token string) (*Success, error) {
	var success Success
	switch err := durable.ReadJSON(o.path(token), onceFormat, &success); {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("cannot tell whether it has run before: %w", err)
	}
	return &success, nil
}

// Remember durably records that the run succeeded.
func (o Once) Remember(token, job string) error {
	success := Success{Format: onceFormat, Job: job, Finished: time.Now().UTC().Truncate(time.Second)}
	o.removeTemporaries(token)
	if err := durable.WriteJSON(o.path(token), success); err != nil {
		return fmt.Errorf("cannot record the success: %w", err)
	}
	return nil
}

// removeTemporaries clears what a crash in an earlier Remember left.
func (o Once) removeTemporaries(token string) {
	names, _ := fs.Glob(os.DirFS(o.Dir), "."+token+".*") // the pattern is well-formed
	for _, name := range names {
		_ = os.Remove(filepath.Join(o.Dir, name))
	}
}

// Forget drops an earlier success. Call it before a run is repeated, so that
// a repeat that fails is tried again instead of being skipped.
func (o Once) Forget(token string) error {
	if err := durable.Remove(o.path(token)); err != nil {
		return fmt.Errorf("cannot forget the earlier success: %w", err)
	}
	return nil
}

// debt is a run that a watch has asked for, and that has not begun.
type debt struct {
	Format int    `json:"format"`
	Job    string `json:"job"`
}

// Owe durably records that the caller, which a token names, must run again.
func (o Once) Owe(caller, job string) error {
	if err := durable.WriteJSON(o.debtPath(caller), debt{Format: onceFormat, Job: job}); err != nil {
		return fmt.Errorf("cannot record that a watch has fired: %w", err)
	}
	return nil
}

// Owed reports whether Owe was called since the last Settle.
func (o Once) Owed(caller string) (bool, error) {
	err := durable.ReadJSON(o.debtPath(caller), onceFormat, &debt{})
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, fmt.Errorf("cannot tell whether a watch has fired: %w", err)
	}
	return err == nil, nil
}

// Settle drops the caller's debt. Call it after Forget, from when on the lack
// of a success says the same.
func (o Once) Settle(caller string) error {
	if err := durable.Remove(o.debtPath(caller)); err != nil {
		return fmt.Errorf("cannot record that the watch is served: %w", err)
	}
	return nil
}

func (o Once) path(token string) string { return filepath.Join(o.Dir, token+".json") }

func (o Once) debtPath(caller string) string { return o.path(caller + ".owed") }
