package datastore

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"saltbridge/saltbridge/calico"
	"saltbridge/saltbridge/kube"
	"saltbridge/saltbridge/kube/kubeconfig"
	"saltbridge/saltbridge/kube/typed"
)

// Calico keeps its resources in the first group, or from 3.32 on in either.
const (
	classicGroup = "crd.projectcalico.org/v1"
	nativeGroup  = "projectcalico.org/v3"
)

// kubeResources reads Calico 3's resources from an API server.
type kubeResources struct {
	host, group string
	client      rest.Interface
}

func (c *Config) readKubernetes(ctx context.Context) (Cluster, error) {
	store, err := c.openKubernetes()
	if err != nil {
		return Cluster{}, err
	}
	if group := c.settings["calicoAPIGroup"]; group != "" {
		return store.reader(strings.ToLower(group))(ctx)
	}
	return readInService(ctx, store.reader(classicGroup), store.reader(nativeGroup))
}

// WrongGuess reports whether an error of Read tells only of a kubeconfig that was
// never meant for Calico: a kubelet's own, or that of a cluster with Calico in etcd.
func (c *Config) WrongGuess(err error) bool {
	return c.guessed && (apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) || errors.Is(err, ErrNoData))
}

func (k kubeResources) reader(group string) reader {
	k.group = group
	return func(ctx context.Context) (Cluster, error) { return readResources(ctx, Kubernetes, k) }
}

// requestTimeout keeps one silent connection from using up a whole wait.
const requestTimeout = 30 * time.Second

func (c *Config) openKubernetes() (kubeResources, error) {
	config, err := c.baseRESTConfig()
	if err != nil {
		return kubeResources{}, err
	}
	config.Host = cmp.Or(c.settings["k8sAPIEndpoint"], config.Host)
	if token := c.settings["k8sAPIToken"]; token != "" {
		config.BearerToken, config.BearerTokenFile = token, ""
	}
	if path := c.settings["k8sCAFile"]; path != "" {
		config.CAFile, config.CAData = path, nil
	}
	if path := c.settings["k8sCertFile"]; path != "" {
		config.CertFile, config.CertData = path, nil
		config.KeyFile, config.KeyData = c.settings["k8sKeyFile"], nil
	}
	if calico.IsYes(c.settings["k8sInsecureSkipTLSVerify"]) {
		config.Insecure, config.CAFile, config.CAData = true, "", nil
	}
	var client *typed.API
	if config, err = kubeconfig.Prepare(config); err == nil {
		config.Timeout = requestTimeout
		client, err = typed.New(config)
	}
	if err != nil {
		return kubeResources{}, fmt.Errorf("cannot use the Kubernetes settings of %s: %w", c.Source, err)
	}
	return kubeResources{host: config.Host, client: client.REST()}, nil
}

func (c *Config) baseRESTConfig() (*rest.Config, error) {
	inline := c.settings["kubeconfigInline"]
	switch {
	case c.cluster.Kubeconfig == "" && inline != "":
		chosen, err := kubeconfig.Parse(inline, "")
		if err != nil {
			return nil, fmt.Errorf("cannot use kubeconfigInline: %w", err)
		}
		return chosen.Config, nil
	case c.cluster.Kubeconfig == "" && c.settings["k8sAPIEndpoint"] != "":
		return &rest.Config{}, nil
	}
	client, err := kube.Connect(c.cluster)
	if err != nil {
		return nil, err
	}
	return rest.CopyConfig(client.Config), nil
}

func (k kubeResources) get(ctx context.Context, path string) ([]byte, error) {
	result := k.client.Get().AbsPath("/apis", k.group, path).Do(ctx)
	switch err := result.Error(); {
	case apierrors.IsNotFound(err):
		return nil, fmt.Errorf("%w: %s has no /apis/%s/%s", ErrNoData, k.host, k.group, path)
	case err != nil:
		return nil, fmt.Errorf("cannot read Calico's %s from %s: %w", path, k.host, err)
	}
	return result.Raw()
}

func (k kubeResources) clusterInformation(ctx context.Context) ([]byte, error) {
	return k.get(ctx, "clusterinformations/default")
}

func (k kubeResources) list(ctx context.Context, plural string) ([]resource, error) {
	body, err := k.get(ctx, plural)
	if errors.Is(err, ErrNoData) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var list struct{ Items []resource }
	if err := json.Unmarshal(body, &list); err != nil {
		return nil, fmt.Errorf("cannot read Calico's %s from %s: %w", plural, k.host, err)
	}
	return list.Items, nil
}
