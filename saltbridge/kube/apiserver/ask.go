package apiserver

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/rest"

	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/kube/typed"
)

const answerTime = 5 * time.Second

// Status is what a server said of itself.
type Status struct {
	Server
	Ready bool `json:"ready"`
	// Version is empty unless it was asked for, and given.
	Version string `json:"version,omitempty"`
	// Fault completes a sentence about the server.
	Fault string `json:"fault,omitempty"`
}

// Probe asks all the servers at once whether they are ready.
func Probe(ctx context.Context, c *kube.Client, servers []Server) []Status {
	return askAll(servers, func(server Server) Status { return server.probe(ctx, c) })
}

// Versions is Probe, and also asks for each version, which a server that is not ready may still give.
func Versions(ctx context.Context, c *kube.Client, servers []Server) []Status {
	return askAll(servers, func(server Server) Status {
		var info version.Info
		body, err := server.get(ctx, c, "/version", answerTime)
		if err != nil {
			return Status{Server: server, Fault: err.Error()}
		}
		if json.Unmarshal(body, &info) != nil || info.GitVersion == "" {
			return Status{Server: server, Fault: "gives no version"}
		}
		status := server.probe(ctx, c)
		status.Version = info.GitVersion
		return status
	})
}

func askAll(servers []Server, ask func(Server) Status) []Status {
	statuses := make([]Status, len(servers))
	var asking sync.WaitGroup
	for i, server := range servers {
		asking.Go(func() { statuses[i] = ask(server) })
	}
	asking.Wait()
	return statuses
}

func (s Server) probe(ctx context.Context, c *kube.Client) Status {
	body, err := s.get(ctx, c, "/readyz", answerTime)
	if err == nil {
		return Status{Server: s, Ready: true}
	}
	var steps []string
	for _, word := range strings.Fields(strings.ReplaceAll(string(body), `\n`, " ")) {
		if _, step, failed := strings.Cut(word, "[-]"); failed {
			steps = append(steps, step)
		}
	}
	if len(steps) > 0 {
		return Status{Server: s, Fault: "is not ready: " + strings.Join(steps, ", ")}
	}
	return Status{Server: s, Fault: err.Error()}
}

// get returns the body even with an error, whose text completes a sentence about the server.
func (s Server) get(ctx context.Context, c *kube.Client, path string, limit time.Duration) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	body, err := request(ctx, c.ConfigFor(s.URL, ""), path)
	// A certificate need not have the server's address, but has the name that pods use.
	if _, wrongName := errors.AsType[x509.HostnameError](err); wrongName {
		body, err = request(ctx, c.ConfigFor(s.URL, "kubernetes.default.svc"), path)
	}
	switch {
	case err == nil:
		return body, nil
	case ctx.Err() != nil:
		return body, errors.New("did not answer in time")
	case apierrors.IsForbidden(err):
		return body, fmt.Errorf("does not let this kubeconfig get %s", path)
	}
	return body, fmt.Errorf("does not answer: %w", cmp.Or(errors.Unwrap(err), err))
}

// request sends the login only to a server that the kubeconfig's authority vouches for.
func request(ctx context.Context, config *rest.Config, path string) ([]byte, error) {
	http, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	defer utilnet.CloseIdleConnectionsFor(http.Transport)
	client, err := typed.NewOver(config, http)
	if err != nil {
		return nil, err
	}
	return client.REST().Get().AbsPath(path).MaxRetries(0).DoRaw(ctx)
}
