// Command share writes the man pages and the shells' completions into a folder
// laid out as /usr/share is. It is a program of its own so that the Markdown
// converter stays out of the daemon.
package main

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"saltbridge/saltbridge/cli"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: share FOLDER VERSION")
	}
	if err := write(os.Args[1], cli.Program{Version: os.Args[2]}); err != nil {
		log.Fatal(err)
	}
}

func write(folder string, program cli.Program) error {
	root := program.Command()
	files := map[string]func(io.Writer) error{
		"bash-completion/completions/saltbridge":    func(out io.Writer) error { return root.GenBashCompletionV2(out, true) },
		"fish/vendor_completions.d/saltbridge.fish": func(out io.Writer) error { return root.GenFishCompletion(out, true) },
		"zsh/site-functions/_saltbridge":            root.GenZshCompletion,
	}
	pages := manual{version: program.Version, catalogue: program.Catalogue()}
	for _, command := range append([]*cobra.Command{root}, root.Commands()...) {
		if !command.Hidden {
			files["man/man1/"+pageName(command)+".1.gz"] = func(out io.Writer) error {
				packed := gzip.NewWriter(out)
				_, err := packed.Write(pages.roff(command))
				return errors.Join(err, packed.Close())
			}
		}
	}
	for name, generate := range files {
		var content bytes.Buffer
		path := filepath.Join(folder, name)
		if err := errors.Join(generate(&content), os.MkdirAll(filepath.Dir(path), 0o755)); err != nil {
			return fmt.Errorf("cannot make %s: %w", name, err)
		}
		if err := os.WriteFile(path, content.Bytes(), 0o644); err != nil {
			return err
		}
	}
	return nil
}

func pageName(command *cobra.Command) string {
	return strings.ReplaceAll(command.CommandPath(), " ", "-")
}
