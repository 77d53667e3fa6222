package staticpod

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	"saltbridge/saltbridge/content"
	"saltbridge/saltbridge/durable"
)

const ledgerFormat = 1

// Ledger remembers what each pod was seen to run with. It only spares restarts
// and waits: without an entry, the times of the files decide.
type Ledger struct {
	Dir string
	// Key makes the digests useless for guessing a secret.
	Key []byte
}

type entry struct {
	Format int `json:"format"`
	// UID is the kubelet's for the manifest that has this digest.
	UID      string `json:"uid"`
	Manifest string `json:"manifest"`
	// Containers started with the Files, which maps paths to digests.
	Containers []string          `json:"containers"`
	Files      map[string]string `json:"files"`
}

// demand is a restart that is due. It has a file of its own, since it is
// written before the job has its turn.
type demand struct {
	Format int       `json:"format"`
	Since  time.Time `json:"since"`
}

func (l Ledger) path(manifest, kind string) string {
	return filepath.Join(l.Dir, url.PathEscape(manifest)+"."+kind+".json")
}

// DemandRestart notes that the pod must be restarted, even if this call cannot do it.
func (l Ledger) DemandRestart(manifest string) error {
	return durable.WriteJSON(l.path(manifest, "due"), demand{Format: ledgerFormat, Since: time.Now()})
}

func (l Ledger) read(manifest string) (known entry, due demand, err error) {
	for kind, record := range map[string]any{"seen": &known, "due": &due} {
		err := durable.ReadJSON(l.path(manifest, kind), ledgerFormat, record)
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, durable.ErrDamaged) {
			return known, due, err
		}
	}
	return known, due, nil
}

// forgetFiles precedes a restart, which reads them afresh whether or not it succeeds.
func (l Ledger) forgetFiles(manifest string) error {
	known, _, err := l.read(manifest)
	if err != nil || len(known.Files) == 0 {
		return err
	}
	known.Files = nil
	return durable.WriteJSON(l.path(manifest, "seen"), known)
}

// settle notes a pod that is ready, whose containers started at that time or later.
func (l Ledger) settle(manifest string, seen entry, started time.Time) error {
	known, due, err := l.read(manifest)
	if err != nil {
		return err
	}
	if !due.Since.IsZero() && due.Since.Before(started) {
		if err := durable.Remove(l.path(manifest, "due")); err != nil {
			return err
		}
	}
	files := map[string]string{}
	// Another state may watch other files of the same pod.
	if slices.Equal(known.Containers, seen.Containers) {
		maps.Copy(files, known.Files)
	}
	maps.Copy(files, seen.Files)
	if seen.Format, seen.Files = ledgerFormat, files; reflect.DeepEqual(known, seen) {
		return nil
	}
	return durable.WriteJSON(l.path(manifest, "seen"), seen)
}

func (l Ledger) digestOf(m *Manifest) string { return l.keyed([]any{m.meaning(), m.stamp()}) }

func (l Ledger) keyed(value any) string {
	sum := hmac.New(sha256.New, l.Key)
	_ = json.NewEncoder(sum).Encode(value) // It is text, or came from JSON.
	return hex.EncodeToString(sum.Sum(nil))
}

// input is the present state of a file or a folder in restart_on.
type input struct {
	path, digest string
	absent       bool
	changed      time.Time
}

func (l Ledger) readInput(path string) (input, error) {
	hash, err := content.Hash(path)
	if err != nil {
		return input{}, fmt.Errorf("restart_on: %w", err)
	}
	in := input{path: path, digest: l.keyed(hash), absent: hash == content.Absent}
	if in.absent {
		in.changed = content.ChangeTime(filepath.Dir(path))
	} else {
		in.changed = latestOf(content.ChangeTimes(path)...)
	}
	return in, nil
}

// isNewTo reports whether the containers, of which the first started then, have yet to read the input.
func (in input) isNewTo(known entry, containers []string, started time.Time) bool {
	digest, isKnown := known.Files[in.path]
	switch {
	case digest == in.digest, in.absent && !isKnown:
		return false
	case isKnown && slices.Equal(known.Containers, containers):
		return true
	}
	return in.changed.After(started)
}

func latestOf(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }
