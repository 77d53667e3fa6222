package cli

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"time"

	"saltbridge/saltbridge/daemon"
	"saltbridge/saltbridge/grains"
	"saltbridge/saltbridge/image/cache"
	"saltbridge/saltbridge/image/store"
	"saltbridge/saltbridge/job"
	"saltbridge/saltbridge/ops/pulling"
	"saltbridge/saltbridge/wait"
)

// grainsPace is how soon the grains' file follows a new kubelet or runtime.
var grainsPace = wait.Every(30 * time.Second)

// publishGrains returns once the file is written, and keeps it up to date until ctx ends.
func (m *machine) publishGrains(ctx context.Context, log *slog.Logger) {
	settings := m.setup.Config
	host := grains.Host{
		Version: m.setup.Version, StateDir: settings.StateDir, Socket: settings.Socket,
		Runtime: settings.Runtime, DockerHost: settings.DockerHost, ContainerdAddress: settings.ContainerdAddress,
	}
	failing := false
	publish := func() bool {
		err := host.Publish()
		if err != nil && !failing {
			log.Warn("cannot write the grains", "error", err)
		}
		failing = err != nil
		return false
	}
	publish()
	go grainsPace.Poll(ctx, publish)
}

// gauges are what the metrics say of the host.
func (m *machine) gauges() []daemon.Gauge {
	return []daemon.Gauge{
		{Name: "saltbridge_drifted_files", Help: "Managed files that are not as saltbridge left them.", Read: m.driftedFiles},
		{Name: "saltbridge_cache_bytes", Help: "The size of the cache of layers and files.", Read: m.cacheBytes},
		{Name: "saltbridge_cache_limit_bytes", Help: "The setting cache_size.", Read: func(context.Context) (float64, error) {
			return float64(m.setup.Config.CacheSize), nil
		}},
	}
}

func (m *machine) driftedFiles(ctx context.Context) (float64, error) {
	outcome := job.AnswerQuery(ctx, m.catalogue["inventory"], map[string]any{"drifted": true})
	if outcome.Failed() {
		return 0, errors.New(outcome.Comment)
	}
	// Zero would vouch for files whose receipts cannot be read.
	files, _ := outcome.Data["files"].(map[string]any)
	if len(files) == 0 && len(outcome.Warnings) > 0 {
		return 0, errors.New(outcome.Warnings[0])
	}
	return float64(len(files)), nil
}

func (m *machine) cacheBytes(ctx context.Context) (float64, error) {
	images := pulling.Images{Config: &m.setup.Config}
	counted, err := store.Prune(ctx, images.Dir(), cache.PruneOptions{Keep: math.MaxInt64, DryRun: true})
	return float64(counted.Left), err
}
