package pulling

import (
	"context"
	"log/slog"
	"path/filepath"
	"sync"

	"saltbridge/saltbridge/config"
	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/runtimes"
	"saltbridge/saltbridge/op"
)

// Images opens this host's image store and runtimes when they are first needed.
type Images struct {
	Config *config.Config
	// InstanceID is the state folder's random id.
	InstanceID string
	Log        *slog.Logger

	images     lazyImageStore
	runtimeSet lazyRuntimes
}

type lazyRuntimes struct {
	once sync.Once
	set  *runtimes.Set
}

// Runtimes returns this host's Docker and containerd, without contacting them.
func (i *Images) Runtimes() *runtimes.Set {
	i.runtimeSet.once.Do(func() {
		i.runtimeSet.set = runtimes.New(runtimes.Options{
			DockerHost:          i.Config.DockerHost,
			ContainerdAddress:   i.Config.ContainerdAddress,
			ContainerdNamespace: i.Config.ContainerdNamespace,
			Default:             image.Via(i.Config.Runtime),
			InstanceID:          i.InstanceID,
			TempDir:             i.Config.StateDir,
			Store:               i.Store,
			Registry:            registrySource(i.Config),
		})
	})
	return i.runtimeSet.set
}

// Resolve says which image the reference means under these arguments.
func (i *Images) Resolve(ctx context.Context, call *op.Call, args *ImageArgs, reference string) (*image.Image, error) {
	query, err := args.Query(call, reference)
	if err != nil {
		return nil, err
	}
	store, err := i.Store()
	if err != nil {
		return nil, err
	}
	return store.Resolve(ctx, image.Request{Query: query, Pull: image.Pull(args.Pull), Via: image.Via(args.Via)})
}

func (i *Images) Dir() string { return filepath.Join(i.Config.StateDir, "images") }

type lazyImageStore struct {
	mutex sync.Mutex
	store *image.Store
}

// Store opens the store on first use. A failure is not kept, since its
// cause may be a full disk.
func (i *Images) Store() (*image.Store, error) {
	i.images.mutex.Lock()
	defer i.images.mutex.Unlock()
	if i.images.store != nil {
		return i.images.store, i.images.store.Prepare()
	}
	var err error
	i.images.store, err = image.Open(image.Options{
		Dir:        i.Dir(),
		CacheLimit: int64(i.Config.CacheSize),
		Sources:    i.Runtimes().Sources(),
		Log:        i.Log,
	})
	return i.images.store, err
}
