package cli

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"
)

func (p Program) exportCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "export-salt DIR",
		Short:   "Write the Salt modules and formulas into a file root",
		Example: "  saltbridge export-salt /srv/salt",
		Long:    "Files of the same names are replaced; nothing else is touched.",
		Args:    cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, words []string) error {
			written, err := exportSalt(p.SaltFiles, words[0])
			if err != nil {
				return failed(fmt.Errorf("cannot export to %s: %w", words[0], err))
			}
			fmt.Fprintf(p.Stdout, "Wrote %d files into %s. Minions get the modules with saltutil.sync_all or a highstate.\n", written, words[0])
			return nil
		},
	}
}

// exportSalt merges the top folders of files into root, and counts the files that differed.
func exportSalt(files fs.FS, root string) (written int, err error) {
	err = fs.WalkDir(files, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(files, path)
		if err != nil {
			return err
		}
		_, below, _ := strings.Cut(path, "/")
		target := filepath.Join(root, below)
		if present, err := os.ReadFile(target); err == nil && bytes.Equal(present, content) {
			return nil
		}
		if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
			return err
		}
		written++
		return renameio.WriteFile(target, content, 0o644, renameio.WithTempDir(filepath.Dir(target)))
	})
	return written, err
}
