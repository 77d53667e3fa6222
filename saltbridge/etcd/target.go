// Package etcd inspects an etcd cluster member by member, judges its quorum,
// and takes snapshots of it.
package etcd

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"saltbridge/saltbridge/scalar"
)

var (
	// ErrNotConfigured says that no endpoint was given, and this node knows none.
	ErrNotConfigured = errors.New("this node has no static pod of etcd or the API server that says where etcd is")
	// ErrInvalid marks an endpoint, a certificate or a path that cannot be used.
	ErrInvalid = errors.New("cannot use")
)

// Target says how to reach a cluster. One endpoint that answers is enough.
type Target struct {
	Endpoints []string `json:"endpoints"`
	CAFile    string   `json:"ca_file"`
	CertFile  string   `json:"cert_file"`
	KeyFile   string   `json:"key_file"`
	// LocalMember is the member that runs on this node, if Discover found one.
	LocalMember string `json:"local_member"`
	// MoreEndpoints, if set, is asked when none of Endpoints answers.
	MoreEndpoints func(context.Context) ([]string, error) `json:"-"`
}

// Discover fills in what the target leaves out from a kubeadm node's static
// pods. The API server's flags name etcd and a client certificate, whether etcd
// is stacked or external; a node with only etcd has kubeadm's health client.
func (t Target) Discover(manifestDir string) (Target, error) {
	api, apiErr := manifestFlags(filepath.Join(manifestDir, "kube-apiserver.yaml"))
	member, memberErr := manifestFlags(filepath.Join(manifestDir, "etcd.yaml"))
	found := Target{
		Endpoints: splitURLs(api["etcd-servers"] + "," + member["advertise-client-urls"]),
		CAFile:    api["etcd-cafile"], CertFile: api["etcd-certfile"], KeyFile: api["etcd-keyfile"],
	}
	if ca := member["trusted-ca-file"]; found.CAFile == "" && ca != "" {
		client := filepath.Join(filepath.Dir(ca), "healthcheck-client")
		found.CAFile, found.CertFile, found.KeyFile = ca, client+".crt", client+".key"
	}
	if len(t.Endpoints) == 0 {
		if len(found.Endpoints) == 0 {
			return t, cmp.Or(apiErr, memberErr, fmt.Errorf("%w; give endpoints", ErrNotConfigured))
		}
		// The other members may be all that answers.
		t.Endpoints = append(found.Endpoints, peerEndpoints(member)...)
	}
	if t.CAFile == "" && t.CertFile == "" {
		t.CAFile, t.CertFile, t.KeyFile = found.CAFile, found.CertFile, found.KeyFile
	}
	t.LocalMember = member["name"]
	return t, nil
}

// peerEndpoints guesses where the members that this one was started with serve
// clients: on their peer address, at this member's client port.
func peerEndpoints(member map[string]string) (endpoints []string) {
	own := splitURLs(member["advertise-client-urls"])
	if len(own) == 0 {
		return nil
	}
	client, err := url.Parse(own[0])
	if err != nil {
		return nil
	}
	for entry := range strings.SplitSeq(member["initial-cluster"], ",") {
		name, address, _ := strings.Cut(entry, "=")
		if peer, err := url.Parse(address); err == nil && peer.Host != "" && name != member["name"] {
			endpoints = append(endpoints, client.Scheme+"://"+net.JoinHostPort(peer.Hostname(), client.Port()))
		}
	}
	return endpoints
}

// manifestFlags returns the flags of a static pod's first container, and none
// for a pod that is not there.
func manifestFlags(path string) (map[string]string, error) {
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var pod corev1.Pod
	if yaml.Unmarshal([]byte(scalar.Text(content)), &pod) != nil || len(pod.Spec.Containers) == 0 {
		return nil, fmt.Errorf("%w %s to find etcd: it is not a pod's manifest; repair it, or give endpoints", ErrInvalid, path)
	}
	flags := map[string]string{}
	words := slices.Concat(pod.Spec.Containers[0].Command, pod.Spec.Containers[0].Args)
	for i, word := range words {
		flag, isFlag := strings.CutPrefix(word, "--")
		name, value, joined := strings.Cut(flag, "=")
		if !joined && i+1 < len(words) {
			value = words[i+1]
		}
		if isFlag {
			flags[name] = value
		}
	}
	return flags, nil
}

func splitURLs(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ' ' || r == '\n' })
}

// parseEndpoint takes HOST:PORT for TLS if the target has a certificate. Its
// error does not show the endpoint, which may hold a password.
func (t Target) parseEndpoint(endpoint string) (*url.URL, error) {
	if !strings.Contains(endpoint, "://") {
		scheme := "http://"
		if t.CAFile != "" || t.CertFile != "" {
			scheme = "https://"
		}
		endpoint = scheme + endpoint
	}
	address, err := url.Parse(strings.TrimRight(endpoint, "/"))
	if err != nil || address.Hostname() == "" || address.User != nil || address.Path != "" || address.RawQuery != "" ||
		address.Scheme != "http" && address.Scheme != "https" {
		return nil, fmt.Errorf("%w an endpoint of etcd: want a URL such as https://192.0.2.1:2379, without a login or a path", ErrInvalid)
	}
	address.Host = net.JoinHostPort(address.Hostname(), cmp.Or(address.Port(), "2379"))
	return address, nil
}

// tlsConfig reads the files anew, since they may have been renewed.
func (t Target) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if t.CAFile != "" {
		authority, err := os.ReadFile(t.CAFile)
		if err != nil {
			return nil, fmt.Errorf("cannot read etcd's CA certificate: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM([]byte(scalar.Text(authority))) {
			return nil, fmt.Errorf("%w %s: it holds no certificate in PEM", ErrInvalid, t.CAFile)
		}
	}
	if t.CertFile == "" {
		return config, nil
	}
	keyFile := cmp.Or(t.KeyFile, t.CertFile)
	certificate, certErr := os.ReadFile(t.CertFile)
	key, keyErr := os.ReadFile(keyFile)
	if err := cmp.Or(certErr, keyErr); err != nil {
		return nil, fmt.Errorf("cannot read the client certificate for etcd: %w", err)
	}
	pair, err := tls.X509KeyPair([]byte(scalar.Text(certificate)), []byte(scalar.Text(key)))
	if err != nil {
		return nil, fmt.Errorf("%w %s and %s: they are not a certificate and its key in PEM", ErrInvalid, t.CertFile, keyFile)
	}
	config.Certificates = []tls.Certificate{pair}
	return config, nil
}
