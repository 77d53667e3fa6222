package resource

import (
	"context"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	// inFlight is how many requests are sent side by side.
	inFlight = 16
	// fewestListed is the number of objects from which a list is cheaper than asking for each.
	fewestListed = 3
)

// Each does the work for all items, several at a time. After a failure it
// starts no more, and lets those under way finish, so that their outcome is known.
func Each[T any](ctx context.Context, items []T, work func(T) error) error {
	group, failed := errgroup.WithContext(context.WithoutCancel(ctx))
	group.SetLimit(inFlight)
	for _, item := range items {
		group.Go(func() error {
			if failed.Err() != nil {
				return nil
			}
			return work(item)
		})
	}
	return group.Wait()
}

// Find reads those of the objects that have a label, with one request for each
// collection. It may return some that lack the label, too.
func (c *Client) Find(ctx context.Context, refs []Ref, label string) ([]*Object, error) {
	collections := map[Ref][]int{}
	var order []Ref
	for i, ref := range refs {
		ref.Name = ""
		if collections[ref] == nil {
			order = append(order, ref)
		}
		collections[ref] = append(collections[ref], i)
	}
	found := make([]*Object, len(refs))
	err := Each(ctx, order, func(collection Ref) (err error) {
		members := collections[collection]
		if len(members) >= fewestListed {
			listed, err := c.List(ctx, collection, label)
			// A user may have rights to single objects only.
			if !apierrors.IsForbidden(err) {
				for _, i := range members {
					found[i] = listed[refs[i].Name]
				}
				return err
			}
		}
		for _, i := range members {
			if found[i], err = c.Get(ctx, refs[i]); err != nil {
				return err
			}
		}
		return nil
	})
	return found, err
}
