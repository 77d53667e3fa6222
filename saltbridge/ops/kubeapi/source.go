package kubeapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"strings"

	"saltbridge/saltbridge/image/store"
	"saltbridge/saltbridge/kube/manifest"
	"saltbridge/saltbridge/ops/arg"
	"saltbridge/saltbridge/scalar"
)

// SourceArgs is embedded in the arguments of whatever reads manifests.
type SourceArgs struct {
	Source   manifestSources `arg:"source,required" help:"A file, a folder, a salt:// URL, or the manifests themselves, as text or data; or a list of those."`
	Template string          `arg:"template" help:"Under Salt, the engine that renders the salt:// sources, as in jinja."`
	Defaults arg.Variables   `arg:"defaults" help:"Under Salt, the template's variables. A map in context adds to them."`
}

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

// Check refuses what Salt's modules would have taken care of, and paths that lead nowhere.
func (a *SourceArgs) Check(inImage bool) error {
	if a.Template != "" || a.Defaults != nil {
		return errors.New("template and defaults work only in a call through Salt")
	}
	hasPath := false
	for _, source := range a.Source {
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

// Read parses the sources. Their paths are in the image, or with nil on this host.
func (a *SourceArgs) Read(ctx context.Context, from *store.Image) (set manifest.Set, err error) {
	var files manifest.Files
	for _, source := range a.Source {
		switch {
		case source.Path == "":
			err = files.Add(source.Name, strings.NewReader(source.Text))
		case from != nil:
			err = files.AddFromImage(ctx, from, source.Path)
		default:
			err = files.AddPath(source.Path)
		}
		if err != nil {
			return set, err
		}
	}
	return manifest.Parse(files.List)
}
