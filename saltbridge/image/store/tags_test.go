package store

import (
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/cache"
)

// run does what placing an image for a container does, and returns its identity.
func run(t *testing.T, store *Store, request image.Request, name image.Via, runtime, registry *fakeSource) (image.Identity, *Choice) {
	t.Helper()
	var held *image.Identity
	if runtime.identity.ID != "" {
		held = &runtime.identity
	}
	choice := must(store.Choose(t.Context(), request, name, held))
	used, source := registry.identity, image.ViaRegistry
	switch {
	case choice.Known != nil:
		used, source = *choice.Known, name
	case held != nil && request.Pull != image.PullAlways:
		used, source = *held, name
	}
	if !choice.Foreign {
		runtime.identity = used
	}
	check(choice.Remember(t.Context(), used, source, !choice.Foreign))
	return used, choice
}

// TestATagMeansOneImage plays stories. Each step is "who[:how]=version", where
// who is files or a runtime, and a "!" at the end expects a warning; or
// "push=version" or "build=version", which others do to the registry and to Docker.
func TestATagMeansOneImage(t *testing.T) {
	for name, story := range map[string]string{
		"files first":                  "push=1 files=1 push=2 docker=1 containerd=1 files=1",
		"a container first":            "push=1 containerd=1 push=2 files=1 docker=1",
		"files move it":                "push=1 docker=1 containerd=1 push=2 files:always=2 docker=2 containerd=2",
		"a container moves it":         "push=1 files=1 containerd=1 push=2 docker:always=2 files=2 containerd=2",
		"via keeps no leftover":        "push=1 docker=1 push=2 files:always=2 docker:docker=2 files=2",
		"nor one that was never used":  "build=1 push=2 files:always=2 docker:docker=2",
		"a build does not move it":     "push=1 files=1 build=2 docker=1! files=1",
		"unless via says so":           "push=1 files=1 build=2 docker:docker=2 files=2 containerd=2",
		"also back to an old image":    "push=1 docker=1 push=2 files:always=2 docker=2 build=1 docker:docker=1",
		"containers alone follow":      "build=1 docker=1 build=2 docker=2 files=2",
		"until files are read":         "build=1 docker=1 files=1 build=2 docker=1! files=1",
		"or the other runtime runs it": "build=1 docker=1 containerd=1 build=2 docker=1!",
		"an entry for files binds":     "push=1 files=1 unbind= push=2 docker=1 build=2 docker=1!",
		"but takes no container back":  "push=1 files=1 unbind= build=2 docker=2! files=1 push=2 files:always=2 docker=2",
		"until it is pulled":           "push=1 files=1 unbind= build=2 files:always=1 docker=1",
	} {
		t.Run(name, func(t *testing.T) {
			registry, runtimes := &fakeSource{}, map[image.Via]*fakeSource{image.ViaDocker: {}, image.ViaContainerd: {}}
			store := newStore(t, image.Sources{Registry: registry, Docker: runtimes[image.ViaDocker], Containerd: runtimes[image.ViaContainerd]})
			for step := range strings.FieldsSeq(story) {
				actor, number, _ := strings.Cut(strings.TrimSuffix(step, "!"), "=")
				actor, how, _ := strings.Cut(actor, ":")
				request, want := with(image.ViaAuto, image.PullMissing, false), serving(version(number))
				if how == "always" {
					request.Pull = image.PullAlways
				} else if how != "" {
					request.Via = image.Via(how)
				}
				got, warned := want.identity, false
				switch actor {
				case "push":
					registry.moveTag(want)
				case "build":
					runtimes[image.ViaDocker].moveTag(unpacked(version(number)))
				case "unbind":
					dropBinding(store)
				case "files":
					resolved := must(store.Resolve(t.Context(), request))
					check(resolved.Remember(t.Context()))
					got = resolved.Identity
				default:
					var choice *Choice
					got, choice = run(t, store, request, image.Via(actor), runtimes[image.Via(actor)], registry)
					warned = choice.Warning != ""
				}
				if got.ID != want.identity.ID || warned != strings.HasSuffix(step, "!") {
					t.Fatalf("at %s: got %s, want %s; warned: %v", step, got.ID, want.identity.ID, warned)
				}
			}
		})
	}
}

func dropBinding(store *Store) {
	entry := must(store.lookUp(anyImage.Reference, anyImage.Platform))
	entry.Binding = filesOnly
	check(os.WriteFile(store.tablePath(anyImage.Reference, anyImage.Platform), must(json.Marshal(entry)), 0o600))
}

func TestADamagedTagIsReportedOnce(t *testing.T) {
	damaged := func() *Store {
		store := newStore(t, image.Sources{Registry: serving(version("1"))})
		expect(t, store, anyImage, from("/v"), "1")
		check(os.Truncate(store.tablePath(anyImage.Reference, anyImage.Platform), 20))
		return store
	}
	store := damaged()
	expectError(t, store, with(image.ViaAuto, image.PullMissing, true), from("/v"), image.ErrCorrupt, "has lost which image")
	expectError(t, store, anyImage, from("/v"), image.ErrCorrupt, ".json is damaged")
	expect(t, store, anyImage, from("/v"), "1")

	store = damaged()
	if _, err := store.Choose(t.Context(), anyImage, image.ViaDocker, nil); !errors.Is(err, image.ErrCorrupt) {
		t.Fatal(err)
	}
	must(store.Choose(t.Context(), anyImage, image.ViaDocker, nil))

	store = damaged()
	expect(t, store, with(image.ViaAuto, image.PullAlways, false), from("/v"), "1")
	expect(t, store, anyImage, from("/v"), "1")
}

func TestATagIsRememberedForAProcessThatDiedWhileInstalling(t *testing.T) {
	registry := serving(version("1"))
	store := newStore(t, image.Sources{Registry: registry})
	fetch := func(request image.Request, dies bool) {
		tree := must(selectTree(t.Context(), store, request, from("/v")))
		check(tree.Fetch(t.Context()))
		if dies {
			// A dead process leaves its scratch directory, and no lock on it.
			check(os.Rename(must(tree.lease.ScratchDir()), store.cache.Path(cache.ScratchDir, "dead")))
		}
		tree.Close()
		check(store.Prepare())
	}
	fetch(anyImage, true)
	registry.moveTag(serving(version("2")))
	expect(t, store, anyImage, from("/v"), "1")
	fetch(with(image.ViaAuto, image.PullAlways, false), false)
	expect(t, store, anyImage, from("/v"), "1")
	fetch(with(image.ViaAuto, image.PullAlways, false), true)
	expect(t, store, anyImage, from("/v"), "2")
}

func TestRecordingATagDoesNotWaitForItself(t *testing.T) {
	store := newStore(t, image.Sources{Registry: threeLayers()})
	store.cache.Limit = 0
	tree := must(selectTree(t.Context(), store, anyImage, from("/top")))
	defer tree.Close()
	check(tree.Fetch(t.Context()))
	// This finds the cache past its limit, since the first call holds a file.
	must(selectTree(t.Context(), store, anyImage, from("/a"))).Close()
	// Another process dies while it installs from the same tag.
	check(os.Rename(must(tree.lease.ScratchDir()), store.cache.Path(cache.ScratchDir, "dead")))

	done := make(chan error, 1)
	go func() { done <- tree.image.Remember(t.Context()) }()
	select {
	case err := <-done:
		check(err)
	case <-time.After(time.Minute):
		panic("it waits for its own lock")
	}
}
