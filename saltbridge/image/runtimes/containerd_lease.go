package runtimes

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"saltbridge/saltbridge/wait"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/opencontainers/go-digest"
	chain "github.com/opencontainers/image-spec/identity"
	"golang.org/x/sys/unix"
)

const (
	instanceLabel = "io.saltbridge.image.instance"
	processLabel  = "io.saltbridge.image.pid"
	// leaseTime frees a killed process's lease even if saltbridge never runs again.
	leaseTime = 24 * time.Hour
)

// started is when this process did.
var started = time.Now()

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

// leaseSnapshots is a lease that also names each snapshot of an image before it is
// unpacked. containerd does not always lease one that it finds already there, such as
// a failed attempt's, and may collect it just as the next layer is put on top.
func (c *Containerd) leaseSnapshots(
	ctx context.Context, client *containerd.Client, snapshotter string, diffIDs []digest.Digest,
) (_ context.Context, release func() error, _ error) {
	ctx, release, err := c.lease(ctx, client)
	if err != nil {
		return nil, nil, err
	}
	id, _ := leases.FromContext(ctx)
	for _, snapshot := range chain.ChainIDs(slices.Clone(diffIDs)) {
		resource := leases.Resource{ID: snapshot.String(), Type: "snapshots/" + snapshotter}
		if err := client.LeasesService().AddResource(ctx, leases.Lease{ID: id}, resource); err != nil {
			return nil, nil, errors.Join(fmt.Errorf("cannot lease a snapshot from containerd: %w", err), release())
		}
	}
	return ctx, release, nil
}

// sweepLeases deletes the leases of this state folder's dead processes, of which
// one may have had this one's id. What it fails to delete expires.
func (c *Containerd) sweepLeases(ctx context.Context, client *containerd.Client) {
	left, _ := client.LeasesService().List(ctx, fmt.Sprintf("labels.%q==%q", instanceLabel, c.options.InstanceID))
	for _, lease := range left {
		pid, err := strconv.Atoi(lease.Labels[processLabel])
		isPredecessors := pid == os.Getpid() && lease.CreatedAt.Before(started)
		if err == nil && (isPredecessors || errors.Is(unix.Kill(pid, 0), unix.ESRCH)) {
			_ = client.LeasesService().Delete(ctx, lease)
		}
	}
}
