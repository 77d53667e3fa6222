package workloads

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"strings"

	"saltbridge/saltbridge/image/store"
	"saltbridge/saltbridge/kube/manifest"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/scalar"
)

// manifestSource is a path, or text with the name that errors give it.
type manifestSource struct {
	Path string `json:"path"`
	Name string `json:"name"`
	Text string `json:"text"`
}

// manifestSources may hold Secrets, so no error shows any part of it.
type manifestSources []manifestSource

func (*manifestSources) ArgType() string { return "path, URL, text or map, or a list of those" }

// ParsesText keeps the command line from turning `replicas: 2` into text.
func (*manifestSources) ParsesText() {}

func (s *manifestSources) DecodeArg(value any) error {
	items, isList := value.([]any)
	if !isList {
		items = []any{value}
		if text, isText := value.(string); isText {
			items = pathsOrText(text)
		}
	}
	for i, item := range items {
		name := "the inline source"
		if len(items) > 1 {
			name = fmt.Sprintf("source[%d]", i)
		}
		source, err := decodeManifestSource(item, name)
		if err != nil {
			return err
		}
		*s = append(*s, source)
	}
	return nil
}

// pathsOrText reads "[/a, /b]", which is how a command line gives a list.
func pathsOrText(text string) []any {
	var paths []any
	if document, err := scalar.ParseYAML(text); strings.HasPrefix(text, "[") && err == nil {
		value, _ := document.Value()
		paths, _ = value.([]any)
	}
	if len(paths) > 0 {
		if _, isPath := paths[0].(string); isPath {
			return paths
		}
	}
	return []any{text}
}

func decodeManifestSource(item any, name string) (manifestSource, error) {
	switch item := item.(type) {
	case string:
		word := scalar.Trim(item)
		if word == "" || strings.ContainsAny(word, "\n{") || strings.Contains(word, ": ") || strings.ContainsAny(word[:1], "[#") {
			return manifestSource{Name: name, Text: item}, nil
		}
		return manifestSource{Path: word}, nil
	case map[string]any:
		// Salt's modules send what they have fetched in this shape.
		file, _ := item["file"].(string)
		if text, isText := item["text"].(string); isText && file != "" && len(item) == 2 {
			return manifestSource{Name: file, Text: text}, nil
		}
		text, err := json.Marshal(item)
		if err != nil {
			return manifestSource{}, errors.New("a number is infinite or undefined; quote it")
		}
		return manifestSource{Name: name, Text: string(text)}, nil
	}
	return manifestSource{}, fmt.Errorf("want a path, text or an object, got %s", scalar.KindOf(item))
}

func (s manifestSources) check(inImage bool) error {
	hasPath := false
	for _, source := range s {
		hasPath = hasPath || source.Path != ""
		switch {
		case strings.HasPrefix(source.Path, "salt://"):
			return errors.New(`argument "source": a salt:// URL works only in a call through Salt`)
		case strings.Contains(source.Path, "://"):
			return errors.New(`argument "source": only salt:// URLs are fetched; download the file first, as with file.managed`)
		case source.Path != "" && !inImage && !path.IsAbs(source.Path):
			return errors.New(`argument "source": a path must be absolute`)
		}
	}
	if inImage && !hasPath {
		return errors.New(`argument "source": give the path of the manifests in the image`)
	}
	return nil
}

// readManifests also returns the image, if the call names one.
func (f *Family) readManifests(ctx context.Context, call *op.Call, args *applyManifestsArgs) (set manifest.Set, from *store.Image, err error) {
	if args.Image != "" {
		if from, err = f.Images.Resolve(ctx, call, &args.ImageArgs, args.Image); err != nil {
			return set, nil, err
		}
	}
	var files manifest.Files
	for _, source := range args.Source {
		switch {
		case source.Path == "":
			err = files.Add(source.Name, strings.NewReader(source.Text))
		case from != nil:
			err = files.AddFromImage(ctx, from, source.Path)
		default:
			err = files.AddPath(source.Path)
		}
		if err != nil {
			return set, nil, err
		}
	}
	set, err = manifest.Parse(files.List)
	return set, from, err
}

// rememberingTag follows a plan's success by recording which image the tag means.
func rememberingTag(plan *op.Plan, from *store.Image) func(context.Context) (op.Result, error) {
	converge := plan.Apply
	return func(ctx context.Context) (result op.Result, err error) {
		if result = plan.Result; converge != nil {
			if result, err = converge(ctx); err != nil {
				return result, err
			}
		}
		if err := from.Remember(context.WithoutCancel(ctx)); err != nil {
			result.Warnings = append(result.Warnings, err.Error())
		}
		return result, nil
	}
}
