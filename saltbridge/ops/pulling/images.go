package pulling

import (
	"context"
	"log/slog"
	"path/filepath"
	"sync"

	"saltbridge/saltbridge/config"
	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/runtimes"
	"saltbridge/saltbridge/image/signature"
	"saltbridge/saltbridge/image/store"
	"saltbridge/saltbridge/op"
)

// Images opens this host's image store and runtimes when they are first needed.
type Images struct {
	Config *config.Config
	// InstanceID is the state folder's random id.
	InstanceID string
	Log        *slog.Logger

	storeMutex sync.Mutex
	store      *store.Store

	runtimesOnce sync.Once
	runtimes     *runtimes.Set

	signaturesOnce sync.Once
	signatures     *signature.Store
}

// Runtimes returns this host's Docker and containerd, without contacting them.
func (i *Images) Runtimes() *runtimes.Set {
	i.runtimesOnce.Do(func() {
		i.runtimes = runtimes.New(runtimes.Options{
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
	return i.runtimes
}

// Resolve says which image the reference means under these arguments.
func (i *Images) Resolve(ctx context.Context, call *op.Call, args *ImageArgs, reference string) (*store.Image, error) {
	request, err := i.Request(call, &args.PullArgs, args.Via, reference)
	if err != nil {
		return nil, err
	}
	opened, err := i.Store()
	if err != nil {
		return nil, err
	}
	return opened.Resolve(ctx, request)
}

// Dir is the store's folder.
func (i *Images) Dir() string { return filepath.Join(i.Config.StateDir, "images") }

// Store opens the store on first use. A failure is not kept, since its
// cause may be a full disk.
func (i *Images) Store() (*store.Store, error) {
	i.storeMutex.Lock()
	defer i.storeMutex.Unlock()
	if i.store != nil {
		return i.store, i.store.Prepare()
	}
	var err error
	i.store, err = store.Open(store.Options{
		Dir:        i.Dir(),
		CacheLimit: int64(i.Config.CacheSize),
		Sources:    i.Runtimes().Sources(),
		Log:        i.Log,
	})
	return i.store, err
}
