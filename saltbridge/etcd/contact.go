package etcd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// contact is the member list as one endpoint gave it.
type contact struct {
	endpoint string
	list     *pb.MemberListResponse
	// current says that the member had a quorum, so its list is not stale.
	current bool
	err     error
}

// firstContact looks for more endpoints if none of the target's answers.
func (t Target) firstContact(ctx context.Context) (contact, error) {
	known := splitURLs(strings.Join(t.Endpoints, ","))
	found, err := t.contactAmong(ctx, known)
	if !errors.Is(err, ErrUnreachable) || t.MoreEndpoints == nil {
		return found, err
	}
	asking, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	more, askErr := t.MoreEndpoints(asking)
	if askErr != nil && asking.Err() != nil {
		askErr = errors.New("it did not answer in time")
	}
	if askErr != nil {
		return found, fmt.Errorf("%w; give endpoints, since Kubernetes could not be asked for other members: %s", err, askErr.Error())
	}
	more = slices.DeleteFunc(more, func(endpoint string) bool {
		_, malformed := t.parseEndpoint(endpoint)
		return malformed != nil || slices.Contains(known, endpoint)
	})
	if len(more) == 0 {
		return found, err
	}
	found, moreErr := t.contactAmong(ctx, more)
	if moreErr != nil {
		return found, fmt.Errorf("%w; nor does any other member: %s", err, strings.TrimPrefix(moreErr.Error(), ErrUnreachable.Error()+": "))
	}
	return found, nil
}

// contactAmong prefers the first endpoint that has a quorum, and else any that answers.
func (t Target) contactAmong(ctx context.Context, endpoints []string) (contact, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	endpoints = slices.Compact(slices.Sorted(slices.Values(endpoints)))
	contacts := make(chan contact, len(endpoints))
	for _, endpoint := range endpoints {
		c, err := t.connect(endpoint)
		if err != nil {
			return contact{}, err
		}
		go func() {
			defer c.Close()
			contacts <- c.listMembers(ctx)
		}()
	}
	var stale contact
	var faults []string
	for range endpoints {
		switch next := <-contacts; {
		case next.err != nil:
			faults = append(faults, fmt.Sprintf("%s: %v", next.endpoint, next.err))
		case next.current:
			return next, nil
		default:
			stale = next
		}
	}
	if stale.list == nil {
		slices.Sort(faults)
		return contact{}, fmt.Errorf("%w: %s", ErrUnreachable, strings.Join(faults, "; "))
	}
	return stale, nil
}

func (c *connection) listMembers(ctx context.Context) contact {
	found := contact{endpoint: c.address.String()}
	list := func() error {
		ctx, cancel := context.WithTimeout(ctx, answerTime)
		defer cancel()
		answer, err := pb.NewClusterClient(c).MemberList(ctx, &pb.MemberListRequest{})
		if err == nil {
			found.list = answer
		}
		return explain(err)
	}
	// The read brings the member up to date, so the list is asked for again after it.
	if found.err = list(); found.err == nil {
		reading, cancel := context.WithTimeout(ctx, answerTime)
		defer cancel()
		found.current = c.read(reading) == nil && list() == nil
	}
	return found
}
