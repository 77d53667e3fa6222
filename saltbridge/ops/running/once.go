package running

import (
	"context"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/image/runtimes"
	"saltbridge/saltbridge/once"
	"saltbridge/saltbridge/op"
)

// Once is what lets an earlier success stand for a container's run.
type Once struct {
	*once.Guard
	// Work is what the run does, apart from its image; see workOf.
	Work map[string]any
	// Format1 says where a record of format 1 is, given the image's ID.
	Format1 func(imageID string) once.Format1
}

// ByKey returns the plan of a run that its key makes needless, or nil. It needs
// neither a runtime nor the image.
func (o *Once) ByKey() (*op.Plan, error) {
	if o == nil || o.Run.Key == "" {
		return nil, nil
	}
	last, err := o.Standing(once.Format1{})
	if last == nil {
		return nil, err
	}
	return &op.Plan{Result: op.Result{
		Comment: DescribeStanding(last, true),
		Data:    map[string]any{"image": last.Image, "succeeded_as": last.Job},
	}}, nil
}

// byImage returns the plan of a run that has succeeded with this image, or nil.
func (o *Once) byImage(ctx context.Context, placement *runtimes.Placement, held image.Identity) (*op.Plan, error) {
	if o == nil {
		return nil, nil
	}
	name := placement.Name.String()
	o.Run.Image, o.Run.Digest = name, o.Store.Digest(o.Work, held.ID.String())
	last, err := o.Standing(o.Format1(held.ID.String()))
	if last == nil && err == nil && placement.Runtime.Name() == image.ViaDocker {
		last, err = o.byDockersHandle(ctx, placement, held)
	}
	if last == nil {
		return nil, err
	}
	return &op.Plan{Result: op.Result{
		Comment: DescribeStanding(last, o.Run.Key != ""),
		Data:    map[string]any{"image": name, "digest": held.Digest, "succeeded_as": last.Job},
	}}, nil
}

// byDockersHandle finds a success that was recorded with the digest for the image's
// ID. That is all that Docker's containerd store tells before Docker 28, and what format 1 has.
func (o *Once) byDockersHandle(ctx context.Context, placement *runtimes.Placement, held image.Identity) (*once.Record, error) {
	handle := held.Digest.String()
	if inDocker, err := placement.InDocker(ctx, held); err == nil {
		handle = inDocker.Handle
	}
	if last, err := o.Standing(o.Format1(handle)); last != nil || err != nil {
		return last, err
	}
	earlier := *o.Guard
	earlier.Run.Digest = o.Store.Digest(o.Work, handle)
	return earlier.Standing(once.Format1{})
}

// begin returns what the job records if it succeeds, or nil.
func (o *Once) begin() (*once.Run, error) {
	if o == nil {
		return nil, nil
	}
	return &o.Run, o.Begin()
}

// recordOnce follows Finish, whose error is failure.
func (j *Job) recordOnce(failure error) error {
	store := j.owner.Once
	switch {
	case failure == nil && j.OnceToken != "":
		return store.SucceededInFormat1(j.OnceToken, j.call.JobID)
	case j.Once == nil:
		return nil
	case failure == nil:
		warning, err := store.Succeeded(*j.Once, j.call.JobID)
		if warning != "" {
			j.Result.Warnings = append(j.Result.Warnings, warning)
		}
		return err
	case len(j.Collecting) > 0:
		// The files of the last success have been replaced.
		return store.MakeDue(*j.Once)
	}
	return nil
}
