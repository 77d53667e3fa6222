package store

import (
	"os"
	"strings"
	"testing"

	"saltbridge/saltbridge/image"
)

func version(content string) layer { return layer{file("v", content)} }

func with(via image.Via, pull image.Pull, dryRun bool) image.Request {
	request := anyImage
	request.Via, request.Pull, request.DryRun = via, pull, dryRun
	return request
}

// moveTag makes the source serve another image under the same name.
func (f *fakeSource) moveTag(to *fakeSource) {
	f.identity, f.blobs, f.merged = to.identity, to.blobs, to.merged
}

func TestWhatMovesATableEntry(t *testing.T) {
	for name, c := range map[string]struct {
		request    image.Request
		got, after string
	}{
		"missing":            {with(image.ViaAuto, image.PullMissing, false), "old", "old"},
		"never":              {with(image.ViaAuto, image.PullNever, false), "old", "old"},
		"always":             {with(image.ViaAuto, image.PullAlways, false), "new", "new"},
		"always, dry":        {with(image.ViaAuto, image.PullAlways, true), "new", "old"},
		"registry, missing":  {with(image.ViaRegistry, image.PullMissing, false), "old", "old"},
		"registry, always":   {with(image.ViaRegistry, image.PullAlways, false), "new", "new"},
		"docker":             {with(image.ViaDocker, image.PullNever, false), "docker", "docker"},
		"docker, dry":        {with(image.ViaDocker, image.PullMissing, true), "docker", "old"},
		"docker, always":     {with(image.ViaDocker, image.PullAlways, false), "new", "new"},
		"docker, dry pull":   {with(image.ViaDocker, image.PullAlways, true), "new", "old"},
		"containerd, always": {with(image.ViaContainerd, image.PullAlways, false), "new", "new"},
	} {
		t.Run(name, func(t *testing.T) {
			registry := serving(version("old"))
			docker, containerd := &fakeSource{pulls: unpacked(version("new"))}, &fakeSource{pulls: unpacked(version("new"))}
			store := newStore(t, image.Sources{Registry: registry, Docker: docker, Containerd: containerd})
			expect(t, store, anyImage, from("/v"), "old")
			registry.moveTag(serving(version("new")))
			docker.moveTag(unpacked(version("docker")))

			expect(t, store, c.request, from("/v"), c.got)
			expect(t, store, anyImage, from("/v"), c.after)
			if pulled := containerd.merged != nil || docker.identity.ID == docker.pulls.identity.ID; pulled && c.request.DryRun {
				t.Fatal("a dry run pulled")
			}
		})
	}
}

func TestViaFetchesTheImageThatTheTagMeans(t *testing.T) {
	old := unpacked(version("old"))
	registry, docker := serving(version("old")), &fakeSource{pulls: old}
	store := newStore(t, image.Sources{Registry: registry, Docker: docker})
	expect(t, store, anyImage, from("/v"), "old")
	registry.moveTag(serving(version("new")))
	expect(t, store, with(image.ViaDocker, image.PullMissing, false), from("/v"), "old")
	if want := anyImage.Reference.Pinned(old.identity.Digest); docker.pulled != want {
		t.Errorf("Docker pulled %s, want %s", docker.pulled, want)
	}

	expect(t, store, with(image.ViaAuto, image.PullAlways, false), from("/v"), "new")
	docker.pulls = unpacked(version("new"))
	expect(t, store, with(image.ViaDocker, image.PullMissing, false), from("/v"), "new")
}

func TestLocalComesBeforeTheNetwork(t *testing.T) {
	registry, docker, containerd := serving(version("registry")), &fakeSource{err: image.Errorf(image.ErrUnavailable, "no socket")}, unpacked(version("local"))
	store := newStore(t, image.Sources{Registry: registry, Docker: docker, Containerd: containerd})
	expect(t, store, anyImage, from("/v"), "local")
	expectAsked(t, registry, "")
	expectError(t, store, with(image.ViaDocker, image.PullMissing, false), from("/v"), image.ErrUnavailable, "no socket")
	expect(t, store, with(image.ViaRegistry, image.PullMissing, false), from("/v"), "registry")
}

func TestAlwaysAsksForTheDigestButReadsLocally(t *testing.T) {
	registry := serving(version("1"))
	store := newStore(t, image.Sources{Registry: registry, Docker: unpacked(version("1"))})
	expect(t, store, with(image.ViaAuto, image.PullAlways, false), from("/v"), "1")
	before := snapshot(store.cache.Dir)
	must(selectTree(t.Context(), store, with(image.ViaAuto, image.PullAlways, false), from("/v"))).Close()
	expectAsked(t, registry, "resolve resolve")
	if snapshot(store.cache.Dir) != before {
		t.Fatal("an unmoved tag was written")
	}
	registry.err = image.Errorf(image.ErrDenied, "refused")
	expectError(t, store, with(image.ViaAuto, image.PullAlways, false), from("/v"), image.ErrDenied, "refused")
}

func TestNeverStaysOffTheNetwork(t *testing.T) {
	registry, docker := threeLayers(), &fakeSource{}
	store := newStore(t, image.Sources{Registry: registry, Docker: docker})
	for _, via := range []image.Via{image.ViaAuto, image.ViaRegistry, image.ViaDocker} {
		expectError(t, store, with(via, image.PullNever, false), from("/top"), image.ErrNotFound, "pull is never")
	}
	expectAsked(t, registry, "")
	expectAsked(t, docker, "resolve resolve")
	expect(t, store, anyImage, from("/top"), "3")
	registry.took()
	for _, via := range []image.Via{image.ViaAuto, image.ViaRegistry} {
		expect(t, store, with(via, image.PullNever, false), from("/top"), "3")
		expectError(t, store, with(via, image.PullNever, false), from("/base"), image.ErrNotFound, "pull is never")
	}
	expectAsked(t, registry, "")
}

func TestAutoPullsThroughARuntimeAfterARefusal(t *testing.T) {
	registry, containerd := &fakeSource{err: image.Errorf(image.ErrDenied, "refused")}, &fakeSource{}
	store := newStore(t, image.Sources{Registry: registry, Containerd: containerd})
	expectError(t, store, anyImage, from("/v"), image.ErrDenied, "refused (containerd: no route)")
	containerd.pulls = unpacked(version("1"))
	expectError(t, store, with(image.ViaRegistry, image.PullMissing, false), from("/v"), image.ErrDenied, "refused")
	expectError(t, store, with(image.ViaAuto, image.PullMissing, true), from("/v"), image.ErrDenied, "refused")
	expect(t, store, anyImage, from("/v"), "1")
}

func TestAutoPullsThroughARuntimeWhenTheRegistryIsOutOfReach(t *testing.T) {
	registry := &fakeSource{err: image.Errorf(image.ErrNotFound, "no such image")}
	docker, containerd := &fakeSource{}, &fakeSource{}
	store := newStore(t, image.Sources{Registry: registry, Docker: docker, Containerd: containerd})
	expectError(t, store, anyImage, from("/v"), image.ErrNotFound, "no such image")
	registry.err = image.Errorf(image.ErrUnavailable, "no direct route")
	expectError(t, store, with(image.ViaAuto, image.PullMissing, true), from("/v"), image.ErrUnavailable, "no direct route")
	expectAsked(t, docker, "resolve resolve")
	expectError(t, store, anyImage, from("/v"), image.ErrUnavailable, "no direct route (docker: no route; containerd: no route)")
	containerd.pulls = unpacked(version("1"), layer{file("w", "2")})
	expect(t, store, anyImage, from("/v"), "1")

	containerd.moveTag(&fakeSource{})
	expect(t, store, anyImage, from("/w"), "2")
}

func TestPinnedReferenceOutlivesTheTagAndTheRegistry(t *testing.T) {
	registry := serving(version("old"))
	store := newStore(t, image.Sources{Registry: registry})
	expect(t, store, anyImage, from("/v"), "old")
	pinned := requestFor("docker://registry.example/tool:other@" + registry.identity.Digest.String())
	registry.moveTag(serving(version("new")))
	registry.lies = true
	expectError(t, store, requestFor("registry.example/else@"+pinned.Reference.Digest.String()), from("/v"), image.ErrCorrupt, "want "+pinned.Reference.Digest.String())
	expect(t, store, with(image.ViaAuto, image.PullAlways, false), from("/v"), "new")
	registry.err = image.Errorf(image.ErrUnavailable, "gone")
	pinned.Pull = image.PullAlways
	expect(t, store, pinned, from("/v"), "old")
}

func TestAVanishedDigestIsNotReplacedSilently(t *testing.T) {
	registry := threeLayers()
	store := newStore(t, image.Sources{Registry: registry})
	expect(t, store, anyImage, from("/top"), "3")
	registry.moveTag(serving(layer{file("base", "other")}))
	expectError(t, store, anyImage, from("/base"), image.ErrNotFound, "pull: always")
}

func TestEachPlatformHasItsOwnEntry(t *testing.T) {
	store, arm := newStore(t, image.Sources{Registry: serving(version("amd64")), Docker: unpacked(version("arm64"))}), anyImage
	arm.Platform = must(image.ParsePlatform("aarch64"))
	expect(t, store, with(image.ViaRegistry, image.PullMissing, false), from("/v"), "amd64")
	expect(t, store, arm, from("/v"), "arm64")
	expect(t, store, anyImage, from("/v"), "amd64")
}

func TestOfTwoFirstCallsTheEarlierSuccessDecides(t *testing.T) {
	registry := serving(version("old"))
	store := newStore(t, image.Sources{Registry: registry})
	slow := must(store.Resolve(t.Context(), anyImage))
	registry.moveTag(serving(version("new")))
	expect(t, store, anyImage, from("/v"), "new")
	if err := slow.Remember(t.Context()); err == nil || !strings.Contains(err.Error(), "another has meanwhile") {
		t.Fatalf("the later one got %v", err)
	}
	expect(t, store, anyImage, from("/v"), "new")
}

func TestARuntimesNameForTheSameImageKeepsFilesStaged(t *testing.T) {
	registry, docker := serving(version("1")), &fakeSource{}
	store := newStore(t, image.Sources{Registry: registry, Docker: docker})
	expect(t, store, anyImage, from("/v"), "1")
	docker.moveTag(unpacked(version("1")))
	docker.identity = image.Identity{Digest: registry.identity.ID, ID: registry.identity.ID}

	run(t, store, with(image.ViaDocker, image.PullMissing, false), image.ViaDocker, &fakeSource{identity: docker.identity}, registry)
	expect(t, store, with(image.ViaDocker, image.PullMissing, false), from("/v"), "1")
	registry.err, docker.err = image.Errorf(image.ErrUnavailable, "gone"), image.Errorf(image.ErrUnavailable, "gone")
	expect(t, store, anyImage, from("/v"), "1")
}

func TestADamagedEntryOfADigestIsReplaced(t *testing.T) {
	registry := serving(version("1"))
	store, pinned := newStore(t, image.Sources{Registry: registry}), requestFor("registry.example/tool@"+registry.identity.Digest.String())
	expect(t, store, pinned, from("/v"), "1")
	check(os.WriteFile(store.tablePath(pinned.Reference, pinned.Platform), []byte("{"), 0o600))
	expect(t, store, pinned, from("/v"), "1")
}
