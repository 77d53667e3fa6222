package running

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"saltbridge/saltbridge/container"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/arg"
)

// Binds takes each form that Salt's docker_container does: a list, text
// with commas between the binds, and a map whose keys are the sources.
type Binds []container.Mount

func (*Binds) ArgType() string {
	return "list of src[:dest[:options]], or map of src to dest or to {bind, ro, mode, propagation}"
}

func (b *Binds) DecodeArg(value any) error {
	items := arg.ListOf(value)
	if text, ok := value.(string); ok {
		items = splitBinds(text)
	}
	*b = Binds{}
	for _, item := range items {
		texts, err := bindTexts(item)
		if err != nil {
			return err
		}
		for _, text := range texts {
			mount, err := container.ParseBind(text)
			if err != nil {
				return err
			}
			*b = append(*b, mount)
		}
	}
	return nil
}

// Mounts returns a copy, which is nil if there are none.
func (b Binds) Mounts() []container.Mount { return append([]container.Mount(nil), b...) }

// splitBinds cuts text at the commas that begin another bind, and not at those between options.
func splitBinds(text string) []any {
	if _, err := container.ParseBind(text); err == nil && op.CheckSingle(text) == nil {
		return []any{text}
	}
	var binds []any
	for piece := range strings.SplitSeq(text, ",") {
		if last := len(binds) - 1; last >= 0 && !strings.Contains(piece, "/") {
			binds[last] = fmt.Sprint(binds[last], ",", piece)
		} else {
			binds = append(binds, piece)
		}
	}
	return binds
}

// bindTexts spells one entry of the list as src[:dest[:options]].
func bindTexts(item any) ([]string, error) {
	sources, isMap := item.(map[string]any)
	if !isMap {
		var text string
		err := op.DecodeValue(item, &text)
		return []string{text}, err
	}
	var texts []string
	for _, source := range slices.Sorted(maps.Keys(sources)) {
		var target bindTarget
		var err error
		if _, detailed := sources[source].(map[string]any); detailed {
			err = op.DecodeValue(sources[source], &target)
		} else {
			err = op.DecodeValue(sources[source], &target.Bind)
		}
		if err != nil {
			// Wrapped, the error would lose the source's name on its way up.
			return nil, fmt.Errorf("the bind of %s: %s", source, err.Error())
		}
		texts = append(texts, source+":"+target.String())
	}
	return texts, nil
}

// bindTarget is a value in the map form of binds.
type bindTarget struct {
	Bind        string `arg:"bind,required"`
	ReadOnly    *bool  `arg:"ro"`
	Mode        string `arg:"mode"`
	Propagation string `arg:"propagation"`
}

func (t *bindTarget) Validate() error {
	if t.ReadOnly != nil && t.Mode != "" {
		return errors.New("give either ro or mode")
	}
	if t.ReadOnly != nil && *t.ReadOnly {
		t.Mode = "ro"
	}
	return nil
}

func (t *bindTarget) String() string {
	if options := strings.Trim(t.Mode+","+t.Propagation, ","); options != "" {
		return t.Bind + ":" + options
	}
	return t.Bind
}

// planSources returns the sources of binds that the run will create, and may add a warning to the plan.
func (l *Launch) planSources(ctx context.Context, call *op.Call, plan *op.Plan) (names []string, err error) {
	missing, err := container.MissingSources(ctx, l.engine, &l.Spec)
	if err != nil {
		return nil, err
	}
	if err := container.RefuseReadOnly(missing); err != nil {
		if !call.IsStateDryRun() {
			return nil, err
		}
		plan.Warnings = append(plan.Warnings, "an earlier state must create the source, or: "+err.Error())
	}
	for _, mount := range missing {
		if !mount.ReadOnly && !slices.Contains(names, mount.SourceName()) {
			names = append(names, mount.SourceName())
		}
	}
	return names, nil
}
