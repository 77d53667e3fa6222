package container

import (
	"archive/tar"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
)

// podmanFiles reads a container that has exited. Podman looks into one mount at
// a time: it leaves out the mounts below a directory, follows no link from one
// into another, and knows each only by the path that it was given.
type podmanFiles struct {
	engine *dockerEngine
	id     string
	// mounts are sorted, so parents come first.
	mounts []podmanMount
}

// podmanMount has a mount's path as it was given and without links, and its directory on the host.
type podmanMount struct{ given, real, source string }

func (d *dockerEngine) podmanFiles(ctx context.Context, id string) (*podmanFiles, error) {
	info, err := d.api.ContainerInspect(ctx, id)
	if err != nil {
		return nil, err
	}
	// One mount's path may lead through another.
	slices.SortFunc(info.Mounts, func(a, b container.MountPoint) int { return strings.Compare(a.Destination, b.Destination) })
	files := &podmanFiles{engine: d, id: id}
	for _, mount := range info.Mounts {
		found, err := locate(mount.Destination, files.lstat(ctx))
		if err != nil {
			return nil, err
		}
		files.mounts = append(files.mounts, podmanMount{given: mount.Destination, real: found.Path, source: mount.Source})
		slices.SortFunc(files.mounts, func(a, b podmanMount) int { return strings.Compare(a.real, b.real) })
	}
	return files, nil
}

// mountOf returns the innermost mount that holds a path, or none.
func (p *podmanFiles) mountOf(name string) (holder podmanMount) {
	for _, mount := range p.mounts {
		if name == mount.real || strings.HasPrefix(name, mount.real+"/") {
			holder = mount
		}
	}
	return holder
}

// asGiven spells a path that has no links so that Podman finds its mount.
func (p *podmanFiles) asGiven(name string) string {
	mount := p.mountOf(name)
	return mount.given + strings.TrimPrefix(name, mount.real)
}

func (p *podmanFiles) lstat(ctx context.Context) lstat {
	return func(name string) (fs.FileMode, string, error) {
		if mount := p.mountOf(name); mount.real != "" && mount.real != name {
			return p.lstatOnHost(mount, relative(mount.real, name))
		}
		request := "/containers/" + p.id + "/archive?path=" + url.QueryEscape(p.asGiven(name))
		response, err := p.engine.ask(ctx, http.MethodHead, request)
		if err != nil {
			return 0, "", err
		}
		// A link that Podman cannot follow is described too, with a 404.
		described := response.header.Get("X-Docker-Container-Path-Stat")
		if described == "" && response.status == http.StatusNotFound {
			return 0, "", fs.ErrNotExist
		}
		var stat container.PathStat
		if err := json.NewDecoder(base64.NewDecoder(base64.URLEncoding, strings.NewReader(described))).Decode(&stat); err != nil {
			return 0, "", fmt.Errorf("for %s Podman answered HTTP %d", name, response.status)
		}
		if stat.Mode&fs.ModeSymlink == 0 {
			stat.LinkTarget = ""
		}
		return stat.Mode, stat.LinkTarget, nil
	}
}

// lstatOnHost is needed since Podman hides a link in a mount, and follows it as if that were the root.
func (p *podmanFiles) lstatOnHost(mount podmanMount, name string) (fs.FileMode, string, error) {
	if p.engine.isRemote() {
		return 0, "", fmt.Errorf("a Podman on another host shows no links in the mount %s; collect all of it", mount.given)
	}
	root, err := os.OpenRoot(mount.source)
	if err != nil {
		// The cause must not pass for a missing file in the container.
		return 0, "", fmt.Errorf("cannot open Podman's mount %s: %s", mount.given, err.Error())
	}
	defer root.Close()
	info, err := root.Lstat(name)
	if err != nil {
		return 0, "", err
	}
	if info.Mode()&fs.ModeSymlink == 0 {
		return info.Mode(), "", nil
	}
	target, err := root.Readlink(name)
	return info.Mode(), target, err
}

func (p *podmanFiles) walk(ctx context.Context, source string, visit visitor) error {
	found, err := locate(source, p.lstat(ctx))
	if err == nil {
		err = p.walkMount(ctx, found.Path, visit)
	}
	for _, mount := range p.mounts {
		if err == nil && strings.HasPrefix(mount.real, found.Path+"/") {
			err = p.walkMount(ctx, mount.real, visit)
		}
	}
	return err
}

// walkMount leaves out what other mounts have covered.
func (p *podmanFiles) walkMount(ctx context.Context, source string, visit visitor) error {
	stream, _, err := p.engine.api.CopyFromContainer(ctx, p.id, p.asGiven(source))
	if err != nil {
		return notExistIfNotFound(err)
	}
	defer stream.Close()
	own := p.mountOf(source)
	return walkArchive(stream, source, func(header *tar.Header, content io.Reader) error {
		if p.mountOf(header.Name) != own {
			return nil
		}
		return visit(header, content)
	})
}
