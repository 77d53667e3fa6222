// Package kube connects to the Kubernetes API, and waits out its outages in requests and watches.
package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/rest"

	"saltbridge/saltbridge/kube/kubeconfig"
	"saltbridge/saltbridge/kube/typed"
)

// ErrNoKubeconfig says that no kubeconfig was named, and none was found.
var ErrNoKubeconfig = errors.New("no kubeconfig")

// Target names a cluster. A drain's job stores it under the tags' names.
type Target struct {
	// Kubeconfig is a path, or several as in KUBECONFIG. When it is empty, the
	// first of the usual places on a node that exists is taken.
	Kubeconfig string `json:"Kubeconfig"`
	// Context replaces the kubeconfig's current context.
	Context string `json:"Context"`
}

// Client is a connection to one cluster.
type Client struct {
	API *typed.API
	// Config is as the kubeconfig has it. Its Host identifies the cluster, but
	// may hold a password: show Server. Other clients need kubeconfig.Prepare.
	Config *rest.Config
	// Target is what was read, with the defaults filled in.
	Target
	// Namespace is that of the context.
	Namespace string
	// OnOutage, if set, hears of each failed attempt that will be repeated.
	OnOutage func(error)

	prepared *rest.Config
	// firstAnswer is nil unless the client is to give up on a server that is down.
	firstAnswer *firstAnswer
}

// Connect reads the kubeconfig, and sends no request. Unlike kubectl it never
// falls back to localhost:8080 or to a pod's service account.
func Connect(target Target) (*Client, error) {
	paths, err := findKubeconfig(target.Kubeconfig, usualKubeconfigs())
	if err != nil {
		return nil, err
	}
	client := &Client{Target: Target{Kubeconfig: strings.Join(paths, string(filepath.ListSeparator))}}
	if err := client.configure(paths, target.Context); err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig %s: %w", client.Kubeconfig, err)
	}
	return client, nil
}

func (c *Client) configure(paths []string, contextName string) error {
	chosen, err := kubeconfig.Load(paths, contextName)
	if err != nil {
		return err
	}
	c.Context, c.Namespace, c.Config = chosen.Name, chosen.Namespace, chosen.Config
	if c.prepared, err = kubeconfig.Prepare(c.Config); err != nil {
		return err
	}
	// At the default of 5 a second, evicting a full node would take 20 s.
	c.prepared.QPS, c.prepared.Burst = 100, 300
	c.prepared.UserAgent = "saltbridge"
	c.prepared.WarningHandler = rest.NoWarnings{}
	c.API, err = typed.New(c.prepared)
	return err
}

// Server is the API server's URL, without any login.
func (c *Client) Server() string { return c.prepared.Host }

// LogIn runs the kubeconfig's credential plugin, if it has one, so that the
// plugin's time does not count against a request's own deadline.
func (c *Client) LogIn(ctx context.Context) error {
	_, err := c.StreamConfig(ctx)
	return err
}

// StreamConfig returns the settings for a connection that bypasses API's
// transport, as one that attaches to a container does.
func (c *Client) StreamConfig(ctx context.Context) (*rest.Config, error) {
	return kubeconfig.LogIn(ctx, c.prepared)
}

// UsualKubeconfig is the file that Connect takes when none is named, or empty.
func UsualKubeconfig() string {
	found, _ := findKubeconfig("", usualKubeconfigs()) // its only error is that there is none
	return strings.Join(found, "")
}

// usualKubeconfigs lists an administrator's files before the kubelet's, which
// may do less.
func usualKubeconfigs() []string {
	// systemd gives a system service no HOME.
	home := cmp.Or(os.Getenv("HOME"), "/root")
	return []string{
		filepath.Join(home, ".kube/config"),
		"/etc/kubernetes/admin.conf",
		"/etc/rancher/k3s/k3s.yaml",
		"/etc/rancher/rke2/rke2.yaml",
		"/etc/kubernetes/kubelet.conf",
		"/etc/kubernetes/kubelet.kubeconfig",
		"/var/lib/kubelet/kubeconfig",
	}
}

func findKubeconfig(named string, usual []string) ([]string, error) {
	if strings.ContainsAny(named, "\n{") {
		return nil, errors.New("kubeconfig takes the path of a file, not its content")
	}
	candidates := usual
	if named != "" {
		candidates = filepath.SplitList(named)
	}
	var found []string
	for _, path := range candidates {
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			found = append(found, path)
		}
	}
	switch {
	case named != "" && len(found) == 0:
		return nil, fmt.Errorf("cannot read the kubeconfig %s: %w", named, fs.ErrNotExist)
	case named != "":
		return found, nil
	case len(found) == 0:
		return nil, fmt.Errorf("cannot reach Kubernetes: %w at %s; set kubeconfig in the call or in the daemon's configuration",
			ErrNoKubeconfig, strings.Join(usual, ", "))
	}
	return found[:1], nil
}

// ServerVersion returns the API server's version, as in "v1.34.3". It waits
// out an outage.
func (c *Client) ServerVersion(ctx context.Context) (string, error) {
	var info version.Info
	err := c.Retry(ctx, func() error {
		body, err := c.API.REST().Get().AbsPath("/version").DoRaw(ctx)
		if err != nil {
			return err
		}
		return json.Unmarshal(body, &info)
	})
	if err != nil {
		return "", fmt.Errorf("cannot read the API server's version: %w", err)
	}
	return info.GitVersion, nil
}

// May asks once whether the user may do something to every object of a resource.
func (c *Client) May(ctx context.Context, verb, resource, subresource string) (bool, error) {
	question := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
		ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: verb, Resource: resource, Subresource: subresource},
	}}
	answer, err := c.API.SelfSubjectAccessReviews().Create(ctx, question, metav1.CreateOptions{})
	if err != nil && ctx.Err() != nil {
		return false, endedDuring(ctx, err, nil)
	}
	return err == nil && answer.Status.Allowed, err
}
