package registry

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"time"

	"saltbridge/saltbridge/image"
	"saltbridge/saltbridge/wait"
)

// Repository reads one repository from the first of its servers that has what
// is asked for. It is safe for concurrent use.
type Repository struct {
	settings *Settings
	query    image.Query
	servers  []*server
	damage   damage
}

// Repository prepares to read the query's repository. It sends no request.
func (s *Settings) Repository(query image.Query) (*Repository, error) {
	r := &Repository{settings: s, query: query}
	name := serversKey{query.Reference.Registry, query.Reference.Repository}
	if query.Sessions != nil {
		if kept, found := query.Sessions.Load(name); found {
			r.servers = kept.([]*server)
			return r, nil
		}
	}
	var err error
	if r.servers, err = s.servers(query); err != nil {
		return nil, err
	}
	if query.Sessions != nil {
		query.Sessions.Store(name, r.servers)
	}
	return r, nil
}

// serversKey finds a repository's servers in a query's Sessions. Using them
// again saves the round trips of connecting and logging in.
type serversKey struct{ registry, repository string }

func (s *Settings) servers(query image.Query) ([]*server, error) {
	ref := query.Reference
	endpoints, err := s.endpoints(ref.Registry)
	if err != nil {
		return nil, err
	}
	var servers []*server
	for i, e := range endpoints {
		transport, err := s.transport(e, i == len(endpoints)-1)
		if err != nil {
			return nil, err
		}
		servers = append(servers, &server{
			endpoint: e, settings: s, transport: transport, query: query, repository: path.Join(e.prefix, ref.Repository),
		})
	}
	return servers, nil
}

// Close drops the connections that are not in use, unless the query keeps them.
func (r *Repository) Close() error {
	if r.query.Sessions != nil {
		return nil
	}
	for _, s := range r.servers {
		s.transport.CloseIdleConnections()
	}
	return nil
}

// serversThat lists the servers that hosts.toml gives a capability.
func (r *Repository) serversThat(can capability) []*server {
	return slices.DeleteFunc(slices.Clone(r.servers), func(s *server) bool { return s.capabilities&can == 0 })
}

const longestPause = 30 * time.Second

// try offers attempt each server in turn. When none succeeds, it pauses and
// starts again with those whose failure may pass.
func (r *Repository) try(ctx context.Context, servers []*server, attempt func(*server) *failure) error {
	if len(servers) == 0 {
		return image.Errorf(image.ErrUnavailable, "hosts.toml leaves no server of %s with the capability", r.query.Reference.Registry)
	}
	failures := make([]*failure, len(servers))
	for round := 0; ; round++ {
		for i, s := range servers {
			if failures[i] != nil && !failures[i].temporary {
				continue
			}
			failed := attempt(s)
			if failed == nil {
				r.warnOfDamage(failures)
				return nil
			}
			if ctx.Err() != nil && errors.Is(failed, image.ErrDenied) {
				// The time went on looking for a login, and the text says where.
				return fmt.Errorf("%s: %w", failed.text, ctx.Err())
			}
			if ctx.Err() != nil {
				return fmt.Errorf("still waiting for %s: %w", s.root.Host, ctx.Err())
			}
			failures[i] = failed
			// A mirror that asks for a long pause must not hold up the others.
			failed.temporary = failed.temporary && (failed.retryAfter <= longestPause || i == len(servers)-1)
		}
		waitFor := longestWait(failures)
		if waitFor == nil {
			return summary(failures)
		}
		if round >= r.settings.Retries {
			return fmt.Errorf("%w; gave up after %d attempts", summary(failures), round+1)
		}
		if err := r.pause(ctx, round, waitFor); err != nil {
			return fmt.Errorf("%w; %w", summary(failures), err)
		}
	}
}

// longestWait returns the temporary failure whose server asked for the longest pause.
func longestWait(failures []*failure) (longest *failure) {
	for _, f := range failures {
		if f.temporary && (longest == nil || f.retryAfter > longest.retryAfter) {
			longest = f
		}
	}
	return longest
}

// pause waits before a retry. The jitter keeps a cluster's nodes out of step.
func (r *Repository) pause(ctx context.Context, round int, cause *failure) error {
	if deadline, ok := ctx.Deadline(); ok && cause.retryAfter > max(time.Until(deadline), 0) {
		return errors.New("it asks for a pause of " + cause.retryAfter.String() + ", which is past the timeout")
	}
	backoff := min(r.settings.FirstPause<<min(round, 16), longestPause)
	length := max(cause.retryAfter, backoff) + rand.N(backoff/2+1)
	r.query.Progress(image.Progress{Message: fmt.Sprintf("%v; trying again in %v", cause, length.Round(100*time.Millisecond))})
	wait.Pause(ctx, length)
	return ctx.Err()
}

// summary tells what each server said. Its kind is that of the last, which is
// the registry itself: a mirror that lacks an image proves nothing.
func summary(failures []*failure) error {
	texts := make([]string, len(failures))
	for i, f := range failures {
		texts[i] = f.text
	}
	return &failure{kind: failures[len(failures)-1].kind, text: strings.Join(texts, "; ")}
}
