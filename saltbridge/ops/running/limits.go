package running

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/docker/go-units"

	"saltbridge/saltbridge/container"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/arg"
)

// ulimitsArg takes the forms of Salt's docker_container, and those of Compose.
// It is sorted by name.
type ulimitsArg []container.Ulimit

func (*ulimitsArg) ArgType() string { return "list of NAME=soft[:hard], or map" }

func (u *ulimitsArg) DecodeArg(value any) error {
	for _, item := range arg.ListOf(value) {
		texts, err := ulimitTexts(item)
		if err != nil {
			return err
		}
		for _, text := range texts {
			if err := u.add(text); err != nil {
				return err
			}
		}
	}
	slices.SortFunc(*u, func(a, b container.Ulimit) int { return strings.Compare(a.Name, b.Name) })
	return nil
}

func (u *ulimitsArg) add(text string) error {
	limit, err := units.ParseUlimit(strings.ReplaceAll(strings.Join(strings.Fields(text), ""), "unlimited", "-1"))
	switch {
	case err != nil:
		return fmt.Errorf("cannot read %q as NAME=soft[:hard], as in nofile=1024:4096: %w", text, err)
	case limit.Soft < -1 || limit.Hard < -1:
		return fmt.Errorf("%s has a negative limit; only -1 means none", limit.Name)
	case slices.ContainsFunc(*u, func(earlier container.Ulimit) bool { return earlier.Name == limit.Name }):
		return fmt.Errorf("%s is given twice", limit.Name)
	}
	*u = append(*u, container.Ulimit{Name: limit.Name, Soft: limit.Soft, Hard: limit.Hard})
	return nil
}

// ulimitTexts spells one entry of the list as NAME=soft[:hard].
func ulimitTexts(item any) ([]string, error) {
	entries, isMap := item.(map[string]any)
	if !isMap {
		var text string
		err := op.DecodeValue(item, &text)
		return strings.Split(text, ","), err
	}
	if fields := lowerKeys(entries); fields["name"] != nil {
		name := fmt.Sprint(fields["name"])
		delete(fields, "name")
		entries = map[string]any{name: fields}
	}
	var texts []string
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		limits, isPair := entries[name].(map[string]any)
		if !isPair {
			texts = append(texts, fmt.Sprint(name, "=", entries[name]))
			continue
		}
		var pair struct {
			Soft arg.Word `arg:"soft,required"`
			Hard arg.Word `arg:"hard,required"`
		}
		if err := op.DecodeValue(lowerKeys(limits), &pair); err != nil {
			return nil, err
		}
		texts = append(texts, fmt.Sprintf("%s=%s:%s", name, pair.Soft, pair.Hard))
	}
	return texts, nil
}

func lowerKeys(entries map[string]any) map[string]any {
	lowered := map[string]any{}
	for key, value := range entries {
		lowered[strings.ToLower(key)] = value
	}
	return lowered
}
