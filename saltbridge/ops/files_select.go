package ops

import (
	"context"
	"errors"
	"slices"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/globs"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/scalar"
)

// globList is the argument include or exclude.
type globList []string

func (*globList) ArgType() string { return "list of text" }

func (g *globList) DecodeArg(value any) error {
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
	*g = make(globList, len(items))
	for i, item := range items {
		(*g)[i] = string(item)
	}
	return nil
}

type glob string

func (*glob) ArgType() string { return "text" }

func (g *glob) DecodeArg(value any) error {
	text, err := decodeText(value)
	if err != nil {
		return err
	}
	*g = glob(text)
	return globs.Check(text)
}

// decodeText reads text by the rules for an ordinary argument.
func decodeText(value any) (string, error) {
	var text string
	if err := op.DecodeValue(value, &text); err != nil {
		return "", err
	}
	if text = scalar.Trim(text); text == "" {
		return "", errors.New("must not be empty")
	}
	return text, nil
}

func selectionOf(sources []string, include, exclude globList) image.Selection {
	return image.Selection{Sources: sources, Include: globs.BelowSource(include, sources), Exclude: globs.BelowSource(exclude, sources)}
}

// selectTree refuses a tree that holds what an exclude was meant to leave out.
// The destination may be empty.
func selectTree(ctx context.Context, from *image.Image, selection image.Selection, destination string) (*image.Tree, error) {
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
