package running

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"saltbridge/saltbridge/container"
)

// mountTargets say which paths of a container end with it, and so cannot be collected.
type mountTargets struct {
	Tmpfs []string `json:"tmpfs,omitempty"`
	Binds []string `json:"binds,omitempty"`
}

func mountTargetsOf(spec container.Spec) mountTargets {
	var targets mountTargets
	for _, target := range slices.Sorted(maps.Keys(spec.Tmpfs)) {
		targets.Tmpfs = append(targets.Tmpfs, path.Clean(target))
	}
	for _, mount := range spec.Mounts {
		targets.Binds = append(targets.Binds, mount.Target)
	}
	return targets
}

// checkCollectable refuses a path that is in memory, wholly or in part.
func (m mountTargets) checkCollectable(source string) error {
	inMemory := slices.Concat([]string{"/dev", "/proc", "/sys"}, m.Tmpfs)
	for name := source; name != "/" && !slices.Contains(m.Binds, name); name = path.Dir(name) {
		if slices.Contains(inMemory, name) {
			return fmt.Errorf("%s is gone when the container exits, since %s is in memory; have the command write elsewhere", source, name)
		}
	}
	for _, target := range m.Tmpfs {
		if strings.HasPrefix(target, source+"/") {
			return fmt.Errorf("a part of %s is gone when the container exits, since %s is in memory; move the tmpfs, or collect the paths beside it", source, target)
		}
	}
	return nil
}

// resolved returns the targets as the container saw them, where a link such as
// /var/run may have put a tmpfs somewhere else.
func (m mountTargets) resolved(ctx context.Context, runner *container.Runner) (mountTargets, error) {
	if len(m.Tmpfs) == 0 {
		return m, nil
	}
	resolved := mountTargets{Tmpfs: slices.Clone(m.Tmpfs), Binds: slices.Clone(m.Binds)}
	for _, targets := range [][]string{resolved.Tmpfs, resolved.Binds} {
		for i, target := range targets {
			found, err := runner.Locate(ctx, target)
			if err != nil {
				return mountTargets{}, err
			}
			targets[i] = found.Path
		}
	}
	return resolved, nil
}
