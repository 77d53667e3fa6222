package store

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"saltbridge/saltbridge/image"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

type testLayout string

func (l testLayout) blob(data []byte) ocispec.Descriptor {
	d := digest.FromBytes(data)
	check(os.MkdirAll(filepath.Dir(l.path(d)), 0o700))
	check(os.WriteFile(l.path(d), data, 0o600))
	return ocispec.Descriptor{Digest: d, Size: int64(len(data))}
}

func (l testLayout) path(d digest.Digest) string {
	return filepath.Join(string(l), "blobs/sha256", d.Encoded())
}

func configFor(platform string, tars ...[]byte) []byte {
	config := ocispec.Image{Platform: must(image.ParsePlatform(platform))}
	for _, data := range tars {
		config.RootFS.DiffIDs = append(config.RootFS.DiffIDs, digest.FromBytes(data))
	}
	return must(json.Marshal(config))
}

func (l testLayout) image(platform, content string) ocispec.Descriptor {
	data := version(content).Tar()
	return l.blob(must(json.Marshal(ocispec.Manifest{Config: l.blob(configFor(platform, data)), Layers: []ocispec.Descriptor{l.blob(zstded(data))}})))
}

func (l testLayout) index(platforms ...string) ocispec.Descriptor {
	var index ocispec.Index
	for _, platform := range platforms {
		built := l.image(platform, platform)
		built.Platform = new(must(image.ParsePlatform(platform)))
		index.Manifests = append(index.Manifests, built)
	}
	return l.blob(must(json.Marshal(index)))
}

func (l testLayout) tag(tags map[string]ocispec.Descriptor) {
	var index ocispec.Index
	for tag, descriptor := range tags {
		descriptor.Annotations = map[string]string{ocispec.AnnotationRefName: tag}
		index.Manifests = append(index.Manifests, descriptor)
	}
	check(os.WriteFile(string(l)+"/new", must(json.Marshal(index)), 0o600))
	check(os.Rename(string(l)+"/new", string(l)+"/index.json"))
}

func (l testLayout) request(suffix string) image.Request {
	return requestFor("oci:" + string(l) + suffix)
}

func TestLayoutTags(t *testing.T) {
	l, store := testLayout(t.TempDir()), newStore(t, image.Sources{})
	expectError(t, store, l.request(""), from("/v"), image.ErrNotFound, "index.json")
	first := l.image("linux/amd64", "1")
	l.tag(map[string]ocispec.Descriptor{"v1": first})
	expect(t, store, l.request(""), from("/v"), "1")
	expect(t, store, l.request(":v1"), from("/v"), "1")
	l.tag(map[string]ocispec.Descriptor{"v1": l.image("linux/amd64", "rebuilt"), "example.org/a:v2": l.image("linux/amd64", "2")})
	expect(t, store, l.request(":v1"), from("/v"), "rebuilt")
	expect(t, store, l.request(":v2"), from("/v"), "2")
	expect(t, newStore(t, image.Sources{}), l.request("@"+first.Digest.String()), from("/v"), "1")
	expectError(t, store, l.request(""), from("/v"), image.ErrInvalid, "several images")
	expectError(t, store, l.request(":v3"), from("/v"), image.ErrNotFound, `"v1"`)
}

func TestPlatforms(t *testing.T) {
	l, store := testLayout(t.TempDir()), newStore(t, image.Sources{})
	all := l.index("linux/s390x", "unknown/unknown", "windows/amd64", "linux/386", "linux/amd64/v3", "linux/arm/v6", "linux/arm/v7", "linux/arm64/v8", "linux/amd64")
	l.tag(map[string]ocispec.Descriptor{
		"all": all, "nested": l.blob(must(json.Marshal(ocispec.Index{Manifests: []ocispec.Descriptor{all}}))),
		"foreign": l.index("linux/s390x", "unknown/unknown", "linux/386"), "single": l.image("linux/s390x", "s390x"),
	})
	for platform, want := range map[string]string{"linux/amd64": "linux/amd64", "linux/amd64/v4": "linux/amd64/v3", "aarch64": "linux/arm64/v8", "linux/arm/v7": "linux/arm/v7"} {
		for _, request := range []image.Request{l.request(":all"), l.request(":nested")} {
			request.Platform = must(image.ParsePlatform(platform))
			expect(t, store, request, from("/v"), want)
		}
	}
	expectError(t, store, l.request(":foreign"), from("/v"), image.ErrNotFound, "no image for linux/amd64, only for linux/386, linux/s390x")
	expectError(t, store, l.request(":single"), from("/v"), image.ErrNotFound, "built for linux/s390x")
}

func TestEachBlobOfALayoutIsChecked(t *testing.T) {
	for position := range 3 {
		l := testLayout(t.TempDir())
		l.tag(map[string]ocispec.Descriptor{"v": l.image("linux/amd64", "1")})
		name := must(filepath.Glob(string(l) + "/blobs/sha256/*"))[position]
		check(os.WriteFile(name, append(must(os.ReadFile(name)), ' '), 0o600))
		expectError(t, newStore(t, image.Sources{}), l.request(""), from("/v"), image.ErrCorrupt, "want ")
	}
	l := testLayout(t.TempDir())
	l.tag(map[string]ocispec.Descriptor{"path": {Digest: "sha256:../../index.json"}, "old": l.blob([]byte(`{"schemaVersion": 1}`))})
	expectError(t, newStore(t, image.Sources{}), l.request(":path"), from("/v"), image.ErrCorrupt, "names the digest")
	expectError(t, newStore(t, image.Sources{}), l.request(":old"), from("/v"), image.ErrCorrupt, "schema 1")
}

// saved holds two images; the second repeats its layer through a link.
func saved(storeLayer func([]byte) []byte) []byte {
	one, two := version("one").Tar(), version("two").Tar()
	return layer{
		file("1/layer.tar", string(storeLayer(one))), file("2/layer.tar", string(storeLayer(two))), soft("3/layer.tar", "../2/layer.tar"),
		file("one.json", string(configFor("linux/amd64", one))), file("two.json", string(configFor("linux/amd64", one, two))),
		file("./manifest.json", `[{"Config": "one.json", "RepoTags": ["tool:1"], "Layers": ["1/layer.tar"]},
			{"Config": "two.json", "RepoTags": ["tool:2"], "Layers": ["1/layer.tar", "3/layer.tar"]}]`),
	}.Tar()
}

func archiveOf(t *testing.T, data []byte) string {
	name := filepath.Join(t.TempDir(), "image.tar")
	check(os.WriteFile(name, data, 0o600))
	return "docker-archive:" + name
}

func TestArchives(t *testing.T) {
	for i, data := range [][]byte{saved(plain), saved(gzipped), gzipped(saved(plain)), zstded(saved(plain))} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			archive, store := archiveOf(t, data), newStore(t, image.Sources{})
			expect(t, store, requestFor(archive+":1"), from("/v"), "one")
			expect(t, store, requestFor(archive+":docker.io/library/tool:2"), from("/v"), "two")
			expectError(t, store, requestFor(archive), from("/v"), image.ErrInvalid, `["tool:1" "tool:2"]`)
			pinned := must(store.Resolve(t.Context(), requestFor(archive+":2"))).Pinned()
			expect(t, newStore(t, image.Sources{}), requestFor(pinned.String()), from("/v"), "two")
		})
	}
}

func TestBadArchives(t *testing.T) {
	tampered := saved(func(data []byte) []byte { return []byte(strings.ReplaceAll(string(data), "one", "eno")) })
	for text, data := range map[string][]byte{
		"want sha256:": tampered, "no manifest.json": version("").Tar(), "not a whole tar": saved(plain)[:700],
	} {
		expectError(t, newStore(t, image.Sources{}), requestFor(archiveOf(t, data)+":1"), from("/v"), image.ErrCorrupt, text)
	}
	expectError(t, newStore(t, image.Sources{}), requestFor("docker-archive:"+t.TempDir()), from("/v"), image.ErrCorrupt, "not a regular file")
}
