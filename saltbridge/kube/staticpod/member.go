package staticpod

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"saltbridge/saltbridge/etcd"
)

// member is the member of etcd that a static pod runs.
type member struct {
	container corev1.Container
	// words are its command line, with any script taken apart.
	words []string
}

// memberOf returns the first that one of the manifests runs, or nil.
func memberOf(manifests ...*Manifest) *member {
	for _, m := range manifests {
		if m == nil {
			continue
		}
		for _, container := range m.pod.Spec.Containers {
			line := strings.Join(slices.Concat(container.Command, container.Args), " ")
			words := strings.Fields(strings.NewReplacer(`"`, "", "'", "", `\`, "").Replace(line))
			repository, _ := splitImage(container.Image)
			runsEtcd := startsEtcd(words) || len(container.Command) == 0 && strings.Contains(repository, "etcd")
			if runsEtcd && !slices.Contains(words, "grpc-proxy") && !slices.Contains(words, "gateway") {
				return &member{container: container, words: words}
			}
		}
	}
	return nil
}

// startsEtcd also sees through a wrapper or a script, but not a flag's value.
func startsEtcd(words []string) bool {
	for i, word := range words {
		isValue := i > 0 && strings.HasPrefix(words[i-1], "--") && words[i-1] != "--"
		if !isValue && (word == "etcd" || word == "/etcd" || strings.HasSuffix(word, "bin/etcd")) {
			return true
		}
	}
	return false
}

// splitImage returns the last part of the repository, and the tag.
func splitImage(image string) (repository, tag string) {
	name, _, _ := strings.Cut(image, "@")
	repository, tag, _ = strings.Cut(path.Base(name), ":")
	return repository, tag
}

// setting returns a flag's value, or that of its variable.
func (m *member) setting(flag string) (value string) {
	for _, variable := range m.container.Env {
		if variable.Name == "ETCD_"+strings.ToUpper(strings.ReplaceAll(flag, "-", "_")) {
			value = variable.Value
		}
	}
	for _, use := range findFlags(m.words) {
		if use.name == flag {
			value = use.value
		}
	}
	return expand(value, m.container.Env)
}

func (m *member) clientURLs() []string {
	return strings.Split(cmp.Or(m.setting("advertise-client-urls"), "http://localhost:2379"), ",")
}

// target fills in what the caller left out. The API server's flags lead to
// kubeadm's etcd, which is not the cluster of a second member such as etcd-events.
func (m *member) target(given etcd.Target, manifest string) (etcd.Target, error) {
	folder := filepath.Dir(manifest)
	if len(given.Endpoints) == 0 {
		given.Endpoints = m.clientURLs()
		if filepath.Base(manifest) != "etcd.yaml" {
			given.MoreEndpoints = nil
		} else if found, err := (etcd.Target{}).Discover(folder); err == nil {
			given.Endpoints = append(given.Endpoints, found.Endpoints...)
		}
	}
	return given.Discover(folder)
}

// inspect looks at the cluster, and finds the member in it.
func (m *member) inspect(ctx context.Context, given etcd.Target, manifest string) (*etcd.Cluster, etcd.Member, error) {
	target, err := m.target(given, manifest)
	if err != nil {
		return nil, etcd.Member{}, err
	}
	cluster, err := target.Inspect(ctx)
	if err != nil {
		return nil, etcd.Member{}, err
	}
	self, err := cluster.Find(m.clientURLs()[0])
	if err != nil {
		self, err = cluster.Find(cmp.Or(m.setting("name"), "default"))
	}
	return cluster, self, err
}

var minorVersion = regexp.MustCompile(`^v?(\d+\.\d+)`)

// whyNoWayBack is empty unless the new etcd may write data that the old cannot read.
func whyNoWayBack(old, wanted *member) string {
	if old == nil || wanted == nil || old.container.Image == wanted.container.Image {
		return ""
	}
	_, oldTag := splitImage(old.container.Image)
	_, wantedTag := splitImage(wanted.container.Image)
	from, to := minorVersion.FindStringSubmatch(oldTag), minorVersion.FindStringSubmatch(wantedTag)
	switch {
	case from == nil || to == nil:
		return "the images' tags do not show that etcd keeps its minor version, and an older one may not read the data"
	case from[1] != to[1]:
		return fmt.Sprintf("etcd %s may have changed the data so that %s cannot read it", to[1], from[1])
	}
	return ""
}
