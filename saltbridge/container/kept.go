package container

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"saltbridge/saltbridge/durable"
	"saltbridge/saltbridge/image"
)

const keptFormat = 1

// kept is the index of a Gathered that stays on disk.
type kept struct {
	Format   int           `json:"format"`
	Token    string        `json:"token"`
	Entries  []image.Entry `json:"entries"`
	Warnings []string      `json:"warnings,omitempty"`
}

func keptIndex(dir string) string { return filepath.Join(dir, "index.json") }

// Keep makes the copy durable, as the output of the run that token names.
func (g *Gathered) Keep(token string) error {
	for _, entry := range g.Entries {
		if entry.Type != image.File {
			continue
		}
		file, err := g.Open(entry)
		if err == nil {
			err = errors.Join(file.Sync(), file.Close())
		}
		if err != nil {
			return fmt.Errorf("cannot keep the output: %w", err)
		}
	}
	return durable.WriteJSON(keptIndex(g.Dir), kept{Format: keptFormat, Token: token, Entries: g.Entries, Warnings: g.Warnings})
}

// Kept returns what Keep left in dir. It returns nil if that is another run's
// output, or is no longer whole.
func Kept(dir, token string) (*Gathered, error) {
	var index kept
	err := durable.ReadJSON(keptIndex(dir), keptFormat, &index)
	if errors.Is(err, fs.ErrNotExist) || err == nil && index.Token != token {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	for _, entry := range index.Entries {
		if info, err := os.Stat(filepath.Join(dir, entry.SHA256)); entry.Type == image.File && (err != nil || info.Size() != entry.Size) {
			return nil, nil
		}
	}
	return &Gathered{Dir: dir, Entries: index.Entries, Warnings: index.Warnings}, nil
}
