// Package saltgen writes what follows from the catalogue: the Salt wrappers,
// the reference pages and the text of help.
package saltgen

import (
	"bytes"
	"embed"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/template"

	"saltbridge/saltbridge/config"
	"saltbridge/saltbridge/op"
)

const referenceDir = "docs/reference"

//go:embed templates
var templateFiles embed.FS

// render returns the generated files by their paths in a checkout.
func render(catalogue op.Catalogue) (map[string][]byte, error) {
	templates, err := template.New("").Funcs(template.FuncMap{
		"signature": signature, "forwarded": forwarded, "functionDoc": functionDoc, "stateDoc": stateDoc,
		"imagePaths": imagePaths, "rows": rows, "trim": strings.TrimSpace, "cell": cell,
	}).ParseFS(templateFiles, "templates/*")
	if err != nil {
		return nil, err
	}
	type page struct {
		template string
		data     any
	}
	operations := catalogue.Sorted()
	pages := map[string]page{
		"states/_modules/saltbridge.py":    {"module.py.tmpl", operations},
		"states/_states/saltbridge.py":     {"states.py.tmpl", operations},
		referenceDir + "/README.md":        {"index.md.tmpl", operations},
		referenceDir + "/configuration.md": {"configuration.md.tmpl", op.FieldsOf[config.Config]()},
	}
	for _, operation := range operations {
		pages[referenceDir+"/"+operation.Function+".md"] = page{"operation.md.tmpl", operation}
	}
	files := map[string][]byte{}
	for path, page := range pages {
		var out bytes.Buffer
		if err := templates.ExecuteTemplate(&out, page.template, page.data); err != nil {
			return nil, fmt.Errorf("cannot render %s: %w", path, err)
		}
		files[path] = out.Bytes()
	}
	return files, nil
}

// stale returns what differs in a checkout; a page that must go is nil.
func stale(checkout string, catalogue op.Catalogue) (map[string][]byte, error) {
	files, err := render(catalogue)
	if err != nil {
		return nil, err
	}
	present, _ := os.ReadDir(filepath.Join(checkout, referenceDir)) // missing pages are found below
	differing := map[string][]byte{}
	for _, entry := range present {
		if path := referenceDir + "/" + entry.Name(); files[path] == nil {
			differing[path] = nil
		}
	}
	for path, wanted := range files {
		if content, err := os.ReadFile(filepath.Join(checkout, path)); err != nil || !bytes.Equal(content, wanted) {
			differing[path] = wanted
		}
	}
	return differing, nil
}

// Check fails if a checkout's generated files are not what Write would leave.
func Check(checkout string, catalogue op.Catalogue) error {
	differing, err := stale(checkout, catalogue)
	if len(differing) > 0 {
		return fmt.Errorf("stale generated files; run `make generate`: %s", strings.Join(slices.Sorted(maps.Keys(differing)), ", "))
	}
	return err
}

// Write brings a checkout's generated files up to date.
func Write(checkout string, catalogue op.Catalogue) error {
	differing, err := stale(checkout, catalogue)
	if err != nil {
		return err
	}
	for path, content := range differing {
		path = filepath.Join(checkout, path)
		if content == nil {
			err = os.Remove(path)
		} else if err = os.MkdirAll(filepath.Dir(path), 0o755); err == nil {
			err = os.WriteFile(path, content, 0o644)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
