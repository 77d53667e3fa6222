package container

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/docker/docker/api/types/container"

	"saltbridge/saltbridge/run"
)

// This file and podman_walk.go hold what differs when Podman serves Docker's API.

// Podman's states between Docker's "running" and "exited".
const (
	podmanStopping = "stopping"
	podmanStopped  = "stopped"
)

// podmanSetUp is a state in Podman's own API. In Docker's it is "created".
const podmanSetUp = "initialized"

// podmanContainers is in Podman's own API, at the same socket.
const podmanContainers = "/v4.0.0/libpod/containers/"

// reply is a response that has been read to its end.
type reply struct {
	status int
	header http.Header
	body   []byte
}

// ask makes a request of whose answer Docker's client would drop a part.
func (d *dockerEngine) ask(ctx context.Context, method, path string) (reply, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://docker"+path, nil)
	if err != nil {
		return reply{}, err
	}
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return d.api.Dialer()(ctx) }
	response, err := (&http.Transport{DialContext: dial, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return reply{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return reply{status: response.StatusCode, header: response.Header, body: body}, err
}

func (d *dockerEngine) isPodman(ctx context.Context) (bool, error) {
	if d.podman == nil {
		response, err := d.ask(ctx, http.MethodHead, "/_ping")
		if err != nil {
			return false, err
		}
		d.podman = new(response.header.Get("Libpod-Api-Version") != "")
	}
	return *d.podman, nil
}

// explainAttach finds why Podman has refused to attach. It sets a container up
// at that point, and so meets what Docker meets at the start.
func (d *dockerEngine) explainAttach(ctx context.Context, id string, refusal error) error {
	if podman, _ := d.isPodman(ctx); !podman {
		return refusal
	}
	info, err := d.api.ContainerInspect(ctx, id)
	switch {
	case err != nil || info.State.Running:
		return refusal
	case info.State.Status != container.StateCreated:
		// It has just exited, which the next attempt sees.
		return fmt.Errorf("%w: %w", errBusy, refusal)
	}
	response, err := d.ask(ctx, http.MethodPost, podmanContainers+id+"/init")
	var answer struct{ Message string }
	if err != nil || json.Unmarshal(response.body, &answer) != nil {
		return refusal
	}
	return errors.New(answer.Message)
}

// checkStillSetUp proves that Podman cannot have forgotten a start. The process
// that it sets up for the first attach can be started only once, and outlives
// Podman's service. Only a reboot takes the container back to before that.
func (d *dockerEngine) checkStillSetUp(ctx context.Context, id string) error {
	if podman, err := d.isPodman(ctx); !podman {
		return err
	}
	response, err := d.ask(ctx, http.MethodGet, podmanContainers+id+"/json")
	if err != nil {
		return err
	}
	var info struct{ State struct{ Status string } }
	switch {
	case response.status != http.StatusOK || json.Unmarshal(response.body, &info) != nil:
		return fmt.Errorf("asked whether it has started, Podman answered HTTP %d: %w", response.status, ErrLost)
	case info.State.Status == podmanSetUp:
		return nil
	case info.State.Status == container.StateCreated:
		return fmt.Errorf("the host may have rebooted while Podman started it: %w", ErrLost)
	}
	return errBusy // An earlier request has just started it.
}

// brokeOffForStdin reports whether the saved standard error ends in Podman's
// complaint about input that the command left unread. Podman then drops the
// output that is on its way, and tells of that nowhere else.
func brokeOffForStdin(stderr string) bool {
	saved, err := run.ReadOutput(stderr)
	lines := strings.Split(strings.TrimSpace(saved.Tail), "\n")
	last := lines[len(lines)-1]
	return err == nil && strings.Contains(last, " unixpacket ") && strings.Contains(last, "/attach: ")
}
