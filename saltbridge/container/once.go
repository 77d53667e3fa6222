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
	"time"

	"github.com/google/renameio/v2"
)

const onceFormat = 1

// Once remembers which runs have succeeded, in one file for each.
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
func (o Once) Token(parts ...any) (string, error) {
	if len(o.Key) == 0 {
		return "", errors.New("cannot identify the run: the state folder has no key")
	}
	mac := hmac.New(sha256.New, o.Key)
	if err := json.NewEncoder(mac).Encode([]any{"once", parts}); err != nil {
		return "", fmt.Errorf("cannot identify the run: %w", err)
	}
	return hex.EncodeToString(mac.Sum(nil)), nil
}

// Lookup returns the run's earlier success, or nil.
func (o Once) Lookup(token string) (*Success, error) {
	var success Success
	text, err := os.ReadFile(o.path(token))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err == nil {
		err = json.Unmarshal(text, &success)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read %s; remove it to run again: %w", o.path(token), err)
	}
	if success.Format > onceFormat {
		return nil, fmt.Errorf("cannot read %s: it has format %d, and this saltbridge knows %d; upgrade saltbridge",
			o.path(token), success.Format, onceFormat)
	}
	return &success, nil
}

// Remember durably records that the run succeeded.
func (o Once) Remember(token, job string) error {
	text, err := json.Marshal(Success{Format: onceFormat, Job: job, Finished: time.Now().UTC().Truncate(time.Second)})
	if err == nil {
		err = os.MkdirAll(o.Dir, 0o700)
	}
	if err == nil {
		err = writeDurably(o.path(token), text)
	}
	if err == nil {
		err = syncDir(filepath.Dir(o.Dir))
	}
	if err != nil {
		return fmt.Errorf("cannot record the success: %w", err)
	}
	return nil
}

// Forget drops an earlier success. Call it before a run is repeated, so that
// a repeat that fails is tried again instead of being skipped.
func (o Once) Forget(token string) error {
	err := os.Remove(o.path(token))
	if err == nil {
		err = syncDir(o.Dir)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot forget the earlier success: %w", err)
	}
	return nil
}

func (o Once) path(token string) string { return filepath.Join(o.Dir, token+".json") }

func writeDurably(path string, text []byte) error {
	dir := filepath.Dir(path)
	if err := renameio.WriteFile(path, text, 0o600, renameio.WithTempDir(dir)); err != nil {
		return err
	}
	return syncDir(dir)
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}
