package saltbridge

import (
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// mayImport says which of the upper packages each may use. Any other package
// is a driver or a helper, and may use none of them.
var mayImport = map[string][]string{
	"cli":     {"config", "daemon", "job", "op", "ops", "saltgen", "wire"},
	"daemon":  {"job", "op", "wire"},
	"saltgen": {"config", "op"},
	"ops":     {"config", "op"},
	"job":     {"op"},
	"wire":    {"op"},
	"config":  {"op"},
	"op":      {},
}

func TestImportsPointOneWay(t *testing.T) {
	checked := 0
	err := filepath.WalkDir("saltbridge", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".go" || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		importer := strings.Split(path, "/")[1]
		for _, spec := range file.Imports {
			imported, own := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), "saltbridge/saltbridge/")
			if _, upper := mayImport[imported]; own && upper {
				checked++
				if !slices.Contains(mayImport[importer], imported) {
					t.Errorf("%s imports %s", path, imported)
				}
			}
		}
		return nil
	})
	if err != nil || checked == 0 {
		t.Fatalf("checked %d imports: %v", checked, err)
	}
}
