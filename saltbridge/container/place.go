package container

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
)

// lstat returns the mode of a path in a container, and its target if it is a link.
type lstat func(name string) (mode fs.FileMode, target string, err error)

// Directory is where a directory of a container lies, and who can get into it.
type Directory struct {
	// Path holds no link.
	Path string
	// Barred has the permission bits of the group and of others, if the
	// directory or one above it keeps them out.
	Barred uint32
}

// BarredBy returns the permission bits of those whom a directory with this mode keeps out.
func BarredBy(mode uint32) (barred uint32) {
	if mode&0o010 == 0 {
		barred |= 0o070
	}
	if mode&0o001 == 0 {
		barred |= 0o007
	}
	return barred
}

// Locate looks a directory up in the container, from within Finish.
func (r *Runner) Locate(ctx context.Context, name string) (found Directory, err error) {
	if name == "/" {
		return Directory{Path: name}, nil
	}
	err = r.retry(ctx, func() error {
		return r.Engine.look(ctx, r.Run, func(stat lstat) (err error) {
			found, err = locate(name, stat)
			return err
		})
	})
	if err != nil {
		return Directory{}, fmt.Errorf("cannot read %s in the container: %w", name, err)
	}
	return found, nil
}

func locate(name string, stat lstat) (Directory, error) {
	barred := map[string]uint32{}
	resolved, err := resolveLinks(name, func(name string) (string, error) {
		mode, target, err := stat(name)
		if errors.Is(err, fs.ErrNotExist) {
			// The runtime made it in memory, to mount something there.
			return "", nil
		}
		barred[name] = BarredBy(uint32(mode.Perm()))
		return target, err
	})
	if err != nil {
		return Directory{}, err
	}
	found := Directory{Path: resolved}
	for dir := resolved; dir != "/"; dir = path.Dir(dir) {
		found.Barred |= barred[dir]
	}
	return found, nil
}
