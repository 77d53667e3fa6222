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

type layer int

// A package may import those of lower layers.
const (
	leaf layer = iota
	driver
	contract
	settings
	shared
	family
	catalogue
	engine
	transport
	command
)

// layers lists every package but the families, which are the rest of ops, and
// the drivers, which are all others.
var layers = map[layer][]string{
	command:   {"cli"},
	transport: {"daemon"},
	engine:    {"job", "wire", "saltgen"},
	catalogue: {"ops"},
	shared:    {"ops/arg", "ops/pulling", "ops/kubeapi", "ops/installing", "ops/running", "ops/units"},
	settings:  {"config"},
	contract:  {"op"},
	leaf:      {"scalar", "durable", "content", "statedir", "filelock", "program", "wait", "check", "run", "once"},
}

func layerOf(name string) layer {
	for layer, names := range layers {
		if slices.Contains(names, name) {
			return layer
		}
	}
	if strings.HasPrefix(name, "ops/") {
		return family
	}
	return driver
}

func mayImport(importer, imported string) bool {
	from, to := layerOf(importer), layerOf(imported)
	switch from {
	case to:
		// The compiler rules out cycles among these.
		return from == leaf || from == driver || from == shared
	case engine, transport:
		// They run any operation, so they know none, and no driver.
		return to < from && slices.Contains([]layer{leaf, contract, settings, engine}, to)
	}
	return to < from
}

func TestImportsPointDownwards(t *testing.T) {
	checked := 0
	err := filepath.WalkDir("saltbridge", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".go" || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		importer := strings.TrimPrefix(filepath.Dir(path), "saltbridge/")
		for _, spec := range file.Imports {
			imported, own := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), "saltbridge/saltbridge/")
			if !own {
				continue
			}
			if checked++; !mayImport(importer, imported) {
				t.Errorf("%s may not import %s", path, imported)
			}
		}
		return nil
	})
	if err != nil || checked == 0 {
		t.Fatalf("checked %d imports: %v", checked, err)
	}
}
