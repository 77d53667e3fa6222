package kubelet

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"saltbridge/saltbridge/kube/apiserver"
	"saltbridge/saltbridge/service"
	"saltbridge/saltbridge/systemd"
)

const (
	// versionTimeout allows for a large binary on a cold disk.
	versionTimeout = 30 * time.Second
	// quickSkewTimeout is how long a start that may not wait asks the API server.
	quickSkewTimeout = 2 * time.Second
)

var (
	// ErrBinary is the subject of errors about a binary that is not the one to run.
	ErrBinary = errors.New("the kubelet on disk")

	errWrapped = errors.New("the unit starts it through a wrapper; name the kubelet as binary")
)

// Guard fails a start that cannot end well, before anything is stopped.
type Guard struct {
	// Version, if set, is what the kubelet must be.
	Version string
	// Binary, if set, is the kubelet that the unit starts.
	Binary string
	// APIServerMoves turns the check of the version skew off.
	APIServerMoves bool
	// DryRun waits for no API server. With MayBeInstalled, an earlier state may yet install the kubelet.
	DryRun, MayBeInstalled bool
	// ServerVersion asks the API server.
	ServerVersion func(context.Context) (string, error)
	// Servers asks each API server that the kubelet may reach.
	Servers func(context.Context) ([]apiserver.Status, error)
}

// Check may add warnings to needs, and in a dry run a reason to restart.
func (g Guard) Check(ctx context.Context, needs *service.Needs) error {
	if !needs.Launches() && g.Version == "" {
		return nil
	}
	version, err := g.nextVersion(ctx, needs)
	if err != nil || version == "" || !needs.Launches() || g.APIServerMoves {
		return err
	}
	// A stopped kubelet may be what starts the API server, and a restart of the
	// same binary cannot widen the skew. Neither has to wait for an answer.
	status, in := needs.Status, needs.Inspection
	mayBeNew := in.Binary != "" || len(in.Changed) > 0 && service.IsScript(status.Program)
	mustKnow := status.Running() && mayBeNew && !g.DryRun
	if !mustKnow {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, quickSkewTimeout)
		defer cancel()
	}
	server, err := g.ServerVersion(ctx)
	switch {
	case err != nil && mustKnow:
		return fmt.Errorf("cannot check the version skew, so %s was not restarted: %w", status.Unit, err)
	case errors.Is(err, context.DeadlineExceeded):
		needs.Warn("the version skew was not checked: the API server gave no answer within %v", quickSkewTimeout)
	case err != nil:
		needs.Warn("the version skew was not checked: %v", err)
	default:
		err := CheckSkew(version, server)
		if err == nil && (mayBeNew || !status.Running()) {
			err = g.checkEveryServer(ctx, needs, version)
		}
		if err != nil {
			return fmt.Errorf("cannot start %s anew: %w; if the API server moves with it, set api_server_moves", status.Unit, err)
		}
	}
	return nil
}

// checkEveryServer looks behind a load balancer. A server that is down must not keep a kubelet down too.
func (g Guard) checkEveryServer(ctx context.Context, needs *service.Needs, version string) error {
	servers, err := g.Servers(ctx)
	if err != nil && ctx.Err() != nil {
		err = errors.New("the others were not listed in time")
	}
	if err != nil {
		needs.Warn("the version skew was checked against one API server only: %v", err)
	}
	for _, server := range servers {
		if server.Version == "" {
			needs.Warn("the version skew was not checked against the API server %s, which %s", server, server.Fault)
		} else if err := CheckSkew(version, server.Version); err != nil {
			return fmt.Errorf("%w, at %s", err, server)
		}
	}
	return nil
}

// nextVersion is that of the kubelet that a start would run. It is empty if
// that is unknown, and need not be known.
func (g Guard) nextVersion(ctx context.Context, needs *service.Needs) (string, error) {
	version, err := g.versionOnDisk(ctx, needs.Status)
	wrapped := errors.Is(err, errWrapped)
	switch {
	case err == nil && (g.Version == "" || VersionMatches(version, g.Version)):
		return version, nil
	case wrapped && (g.Version != "" || g.APIServerMoves):
		return g.Version, nil
	case g.MayBeInstalled:
		if err == nil && !needs.Launches() {
			needs.RestartFor = []string{"it is not at version " + g.Version}
		}
		needs.Warn("the kubelet on disk is not yet the one to run; an earlier state must install it")
		return g.Version, nil
	case wrapped && needs.Inspection.Binary == "":
		needs.Warn("the version skew was not checked: %v", err)
		return "", nil
	case err != nil:
		return "", fmt.Errorf("cannot tell the version of %w, so %s was left as it is: %w", ErrBinary, needs.Status.Unit, err)
	}
	return "", fmt.Errorf("cannot bring %s to version %s: %w is %s", needs.Status.Unit, g.Version, ErrBinary, version)
}

func (g Guard) versionOnDisk(ctx context.Context, status systemd.Status) (string, error) {
	command := Command{g.Binary}
	if g.Binary == "" {
		// Only a kubelet is run: a wrapper might ignore --version, and start one.
		if command = (Command{status.Program}); !command.IsKubelet() {
			command = CommandOf(status)
		}
		if !command.IsKubelet() {
			return "", errWrapped
		}
	}
	return command.version(ctx)
}

func (c Command) version(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, versionTimeout, fmt.Errorf("it gave no answer within %v", versionTimeout))
	defer cancel()
	words := c.VersionCommand()
	output, err := service.Output(ctx, words[0], words[1:]...)
	if err != nil {
		return "", fmt.Errorf("%s: %s", strings.Join(words, " "), strings.TrimSpace(err.Error()+"\n"+output))
	}
	return ParseVersion(output)
}
