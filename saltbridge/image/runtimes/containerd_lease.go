package runtimes

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"saltbridge/saltbridge/wait"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/leases"
	"golang.org/x/sys/unix"
)

const (
	instanceLabel = "io.saltbridge.image.instance"
	processLabel  = "io.saltbridge.image.pid"
	// leaseTime frees a killed process's lease even if saltbridge never runs again.
	leaseTime = 24 * time.Hour
)

// lease keeps what is made under the returned context from containerd's garbage
// collector, until release.
func (c *Containerd) lease(ctx context.Context, client *containerd.Client) (_ context.Context, release func() error, _ error) {
	// A lease that is made as the call ends must still be released.
	settled, cancel := wait.Outlast(ctx, cleanupTimeout)
	defer cancel()
	c.swept.Do(func() { c.sweepLeases(settled, client) })
	lease, err := client.LeasesService().Create(settled, leases.WithRandomID(), leases.WithExpiration(leaseTime),
		leases.WithLabel(instanceLabel, c.options.InstanceID), leases.WithLabel(processLabel, strconv.Itoa(os.Getpid())))
	if err != nil {
		return nil, nil, fmt.Errorf("cannot take a lease from containerd: %w", err)
	}
	return leases.WithLease(ctx, lease.ID), func() error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
		defer cancel()
		return client.LeasesService().Delete(ctx, lease)
	}, nil
}

// sweepLeases deletes the leases of this state folder's dead processes. It runs
// before this process has any, so one with its id is a predecessor's. What it
// fails to delete expires.
func (c *Containerd) sweepLeases(ctx context.Context, client *containerd.Client) {
	left, _ := client.LeasesService().List(ctx, fmt.Sprintf("labels.%q==%q", instanceLabel, c.options.InstanceID))
	for _, lease := range left {
		pid, err := strconv.Atoi(lease.Labels[processLabel])
		if err == nil && (pid == os.Getpid() || errors.Is(unix.Kill(pid, 0), unix.ESRCH)) {
			_ = client.LeasesService().Delete(ctx, lease)
		}
	}
}
