package controlplane

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"saltbridge/saltbridge/kube/staticpod"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/arg"
	"saltbridge/saltbridge/scalar"
)

// StaticPodArgs is what ensuring and restarting a static pod have in common.
type StaticPodArgs struct {
	Name          string        `arg:"name,required" help:"The manifest: a name in manifest_dir, with or without its extension, or a whole path."`
	ReadyWithin   time.Duration `arg:"ready_within" default:"5m" help:"How long the pod has to become ready. A new manifest is then taken back."`
	StableFor     time.Duration `arg:"stable_for" default:"5s" help:"How long each container must have run. Time before the call counts."`
	AllowDowntime bool          `arg:"allow_downtime" help:"Stop a member of etcd although its cluster has only one or two members, has no quorum, or cannot be asked."`
	WaitFor       time.Duration `arg:"wait_for" help:"How long to wait for etcd to be able to spare the member. When unset: it is refused at once."`
	EtcdArgs
}

// Validate turns the name into a path.
func (a *StaticPodArgs) Validate() error {
	if !filepath.IsAbs(a.Name) && strings.Contains(a.Name, "/") {
		return errors.New(`argument "name": want a file's name such as kube-apiserver, or an absolute path`)
	}
	if a.ReadyWithin <= a.StableFor {
		return errors.New("ready_within must be longer than stable_for")
	}
	// They are stored with the job.
	if slices.ContainsFunc(a.Endpoints, func(endpoint string) bool { return strings.Contains(endpoint, "@") }) {
		return errors.New(`argument "endpoints": a login is not supported; give a client certificate`)
	}
	return nil
}

func (a *StaticPodArgs) path() string { return staticpod.Locate(a.ManifestDir, a.Name) }

func (a *StaticPodArgs) locks() []string { return []string{"path:" + a.path()} }

func (a *StaticPodArgs) request() staticpod.Request {
	return staticpod.Request{Path: a.path(), Options: staticpod.Options{
		ReadyWithin: a.ReadyWithin, StableFor: a.StableFor, WaitFor: a.WaitFor, AllowDowntime: a.AllowDowntime,
	}}
}

type ensureStaticPodArgs struct {
	Manifest    *manifestArg  `arg:"manifest" help:"The pod. When this and source are unset: the one that is in the file."`
	Source      *sourceArg    `arg:"source" help:"A file on this host that holds the pod, or under Salt a salt:// URL."`
	Template    string        `arg:"template" help:"Under Salt, the engine that renders a salt:// source, as in jinja."`
	Defaults    arg.Variables `arg:"defaults" help:"Under Salt, the template's variables. A map in context adds to them."`
	Flags       flagsArg      `arg:"flags" help:"Flags to set, by name. A list repeats the flag. Other flags stay as they are."`
	RemoveFlags []string      `arg:"remove_flags" help:"Names of flags to remove."`
	Container   string        `arg:"container" help:"Whose flags are meant. When unset: the only container, or the one with the pod's name."`
	RestartOn   []string      `arg:"restart_on,path" help:"Files or folders. The pod is restarted when their content is not what it started with."`
	StaticPodArgs
}

func (a *ensureStaticPodArgs) Validate() error {
	if a.Manifest != nil && a.Source != nil {
		return errors.New("give either manifest or source")
	}
	if a.Template != "" || a.Defaults != nil {
		return errors.New("template and defaults work only under Salt; give the finished manifest")
	}
	for i, word := range a.RemoveFlags {
		name, isName := staticpod.FlagName(word)
		if !isName {
			return errors.New(`argument "remove_flags": want the names of flags, without values`)
		}
		if a.RemoveFlags[i] = name; a.Flags[name] != nil {
			return fmt.Errorf("%s is in both flags and remove_flags; keep one", name)
		}
	}
	return a.StaticPodArgs.Validate()
}

func (a *ensureStaticPodArgs) request() (request staticpod.Request, err error) {
	request = a.StaticPodArgs.request()
	request.RestartOn = a.RestartOn
	request.Flags = staticpod.FlagEdit{Container: a.Container, Set: a.Flags, Remove: a.RemoveFlags}
	switch {
	case a.Manifest != nil:
		request.Manifest = a.Manifest.Parsed
	case a.Source != nil && a.Source.Fetched != nil:
		request.Manifest = a.Source.Fetched
	case a.Source != nil:
		request.Manifest, err = staticpod.ReadFile(a.Source.Path)
	}
	return request, err
}

type manifestArg struct {
	Parsed *staticpod.Manifest `json:"parsed"`
}

func (*manifestArg) ArgType() string { return "map, or YAML or JSON text" }

// ParsesText keeps the types of a manifest's numbers on the command line.
func (*manifestArg) ParsesText() {}

func (m *manifestArg) DecodeArg(value any) (err error) {
	switch value := value.(type) {
	case string:
		m.Parsed, err = staticpod.Parse(value)
	case map[string]any:
		m.Parsed, err = staticpod.FromDocument(value)
	default:
		err = fmt.Errorf("want a map, got %s", scalar.KindOf(value))
	}
	return err
}

// sourceArg is a path, or the name and text of a file that Salt has fetched.
type sourceArg struct {
	Path    string              `json:"path"`
	Fetched *staticpod.Manifest `json:"fetched"`
}

func (*sourceArg) ArgType() string { return "path or salt:// URL" }

func (s *sourceArg) DecodeArg(value any) error {
	if list, isList := value.([]any); isList && len(list) == 1 {
		value = list[0]
	}
	if path, isText := value.(string); isText && filepath.IsAbs(scalar.Trim(path)) {
		s.Path = scalar.Trim(path)
		return nil
	}
	var file struct {
		Name string `arg:"file,required"`
		Text string `arg:"text,verbatim"`
	}
	err := op.DecodeValue(value, &file)
	if err != nil {
		return errors.New("want one file: an absolute path, or under Salt a salt:// URL")
	}
	if s.Fetched, err = staticpod.Parse(file.Text); err != nil {
		return fmt.Errorf("%s: %w", file.Name, err)
	}
	return nil
}

// flagsArg has the values of each flag. Its errors show none, since one may be secret.
type flagsArg map[string][]string

func (*flagsArg) ArgType() string { return "map of values, or of lists of them" }

func (f *flagsArg) DecodeArg(value any) error {
	entries, isMap := value.(map[string]any)
	if !isMap {
		return errors.New("want a map such as {audit-log-maxage: 30}")
	}
	*f = flagsArg{}
	for key, given := range entries {
		name, isName := staticpod.FlagName(key)
		values, isList := given.([]any)
		if !isList {
			values = []any{given}
		}
		if !isName || given == nil || len(values) == 0 {
			return fmt.Errorf("each key must be a flag's name, with a value (%s); remove_flags removes one", op.MapAdvice)
		}
		if (*f)[name] != nil {
			return fmt.Errorf("%s is given twice", name)
		}
		for _, value := range values {
			switch value := value.(type) {
			case string, bool, int64:
				(*f)[name] = append((*f)[name], fmt.Sprint(value))
			case float64:
				(*f)[name] = append((*f)[name], strconv.FormatFloat(value, 'f', -1, 64))
			default:
				return fmt.Errorf("%s: want text, a number or a boolean, got %s", name, scalar.KindOf(value))
			}
		}
	}
	return nil
}
