package container

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/volume"
)

// MissingSources returns the mounts whose source does not exist. It changes nothing.
func MissingSources(ctx context.Context, engine Engine, spec *Spec) ([]Mount, error) {
	var missing []Mount
	for _, mount := range spec.Mounts {
		lacking, err := engine.lacksSource(ctx, mount)
		if err != nil {
			return nil, fmt.Errorf("cannot bind %s: %w", mount.Source, err)
		}
		if lacking {
			missing = append(missing, mount)
		}
	}
	return missing, nil
}

// RefuseReadOnly fails if one of the missing sources is to be read-only. Made
// anew it would be empty for good, so its name must be a mistake.
func RefuseReadOnly(missing []Mount) error {
	i := slices.IndexFunc(missing, func(mount Mount) bool { return mount.ReadOnly })
	if i < 0 {
		return nil
	}
	return fmt.Errorf("cannot bind %s read-only: %w; correct its name, or create it first", missing[i].SourceName(), ErrNoSource)
}

// CreateSources makes each missing source, and returns the names of those it made.
func CreateSources(ctx context.Context, engine Engine, spec *Spec) (made []string, err error) {
	missing, err := MissingSources(ctx, engine, spec)
	if err == nil {
		err = RefuseReadOnly(missing)
	}
	if err != nil {
		return nil, err
	}
	for _, mount := range missing {
		if err := engine.createSource(ctx, mount); err != nil {
			return made, fmt.Errorf("cannot create %s for a bind: %w", mount.SourceName(), err)
		}
		if !slices.Contains(made, mount.SourceName()) {
			made = append(made, mount.SourceName())
		}
	}
	return made, nil
}

func lacksPath(path string) (bool, error) {
	_, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return true, nil
	}
	return false, err
}

func createDirectory(path string) error { return os.MkdirAll(path, 0o755) }

func (c *containerdEngine) lacksSource(_ context.Context, mount Mount) (bool, error) {
	return lacksPath(mount.Source)
}

func (c *containerdEngine) createSource(_ context.Context, mount Mount) error {
	return createDirectory(mount.Source)
}

// isRemote reports whether the engine may see other files than this process.
func (d *dockerEngine) isRemote() bool { return !strings.HasPrefix(d.api.DaemonHost(), "unix://") }

func (d *dockerEngine) lacksSource(ctx context.Context, mount Mount) (bool, error) {
	switch {
	case mount.IsVolume():
		_, err := d.api.VolumeInspect(ctx, mount.Source)
		return errdefs.IsNotFound(err), unlessAbsent(err)
	case d.isRemote():
		return false, nil
	}
	return lacksPath(mount.Source)
}

func (d *dockerEngine) createSource(ctx context.Context, mount Mount) error {
	if !mount.IsVolume() {
		return createDirectory(mount.Source)
	}
	_, err := d.api.VolumeCreate(ctx, volume.CreateOptions{Name: mount.Source})
	return err
}
