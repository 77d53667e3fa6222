package pulling

import (
	"context"
	"errors"
	"slices"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/globs"
	"saltbridge/saltbridge/image/store"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/arg"
)

// GlobList is the argument include or exclude.
type GlobList []string

func (*GlobList) ArgType() string { return "list of text" }

func (g *GlobList) DecodeArg(value any) error {
	switch value := value.(type) {
	case map[string]any:
		return errors.New("want a glob or a list of them, got a map; YAML reads {a,b} as one, so write [a, b]")
	case string:
		if err := globs.CheckSingle(value); err != nil {
			return err
		}
	}
	var items []glob
	if err := op.DecodeValue(value, &items); err != nil {
		return err
	}
	*g = make(GlobList, len(items))
	for i, item := range items {
		(*g)[i] = string(item)
	}
	return nil
}

type glob string

func (*glob) ArgType() string { return "text" }

func (g *glob) DecodeArg(value any) error {
	text, err := arg.DecodeText(value)
	if err != nil {
		return err
	}
	*g = glob(text)
	return globs.Check(text)
}

// SelectionOf reads the arguments source, include and exclude.
func SelectionOf(sources []string, include, exclude GlobList) image.Selection {
	return image.Selection{Sources: sources, Include: globs.BelowSource(include, sources),
		Exclude: globs.BelowSource(exclude, sources)}
}

// SelectTree refuses a tree that holds what an exclude was meant to leave out.
// The destination may be empty.
func SelectTree(ctx context.Context, from *store.Image, selection image.Selection, destination string) (*store.Tree, error) {
	tree, err := from.Select(ctx, selection)
	if err != nil || len(selection.Exclude) == 0 {
		return tree, err
	}
	selected := globs.Selected{Source: tree.Source, Destination: destination}
	for _, entry := range tree.Entries[1:] {
		selected.Paths = append(selected.Paths, entry.Path)
	}
	warnings, err := selected.Review(selection.Exclude)
	if err != nil {
		tree.Close()
		return nil, &op.Error{Code: op.BadArgument, Err: err}
	}
	tree.Warnings = slices.Concat(tree.Warnings, warnings)
	return tree, nil
}
