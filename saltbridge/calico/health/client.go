package health

import (
	"cmp"
	"context"
	"errors"
	"os/exec"
	"regexp"
	"slices"

	"saltbridge/saltbridge/calico"
	"saltbridge/saltbridge/calico/datastore"
	"saltbridge/saltbridge/check"
)

type clientFacts struct {
	Path           string `json:"path"`
	Version        string `json:"version"`
	ClusterVersion string `json:"cluster_version"`
}

var (
	clientVersionLine  = regexp.MustCompile(`(?m)^\s*(?:Client )?Version:[ \t]*([vV]?\d\S*)\s`)
	clusterVersionLine = regexp.MustCompile(`(?m)^\s*Cluster Version:[ \t]*([vV]?\d\S*)`)
)

// checkClient ignores calicoctl's exit status, which tells of its own view of
// the datastore, and does so differently in each release. It is given no
// settings, and so no password: only its own version is needed from it.
func (r *round) checkClient(ctx context.Context) check.Finding {
	path, err := exec.LookPath(cmp.Or(r.Calicoctl, "calicoctl"))
	if err != nil {
		return check.Skip("calicoctl is not installed: %v", err)
	}
	command := calico.Program(path, "version")
	if _, err := r.config(); !errors.Is(err, datastore.ErrNotConfigured) {
		// It goes on to look for a datastore, which can take for ever.
		command.Until = clientVersionLine
	}
	output, runErr := command.Log(ctx)
	client := clientVersionLine.FindStringSubmatch(output)
	if client == nil {
		return check.Fail("`%s version` printed no client version: %v", path, cmp.Or(runErr, errors.New("exit status 0")))
	}
	cluster, err := r.cluster()
	if errors.Is(err, datastore.ErrNotConfigured) {
		own := clusterVersionLine.FindStringSubmatch(output)
		if own == nil {
			return check.Skip("calicoctl is %s, and the cluster's version is unknown: %v", client[1], err)
		}
		cluster.Version, err = own[1], nil
	}
	facts := clientFacts{Path: path, Version: client[1], ClusterVersion: cluster.Version}
	switch {
	case err != nil:
		return check.Fail("calicoctl is %s, and the cluster's version is unknown: %v", facts.Version, err).WithFacts(facts)
	case !suits(facts.Version, cluster.Version):
		return check.Fail("calicoctl is %s, but the cluster is %s", facts.Version, cmp.Or(cluster.Version, "of an unknown version")).WithFacts(facts)
	}
	return check.Pass("calicoctl %s suits the cluster's %s", facts.Version, cluster.Version).WithFacts(facts)
}

// suits wants equal versions, as calicoctl does; but Calico 2.N came with
// calicoctl 1.N, and 3.0 with 2.0.
func suits(client, cluster string) bool {
	have, haveErr := calico.ParseVersion(client)
	want, wantErr := calico.ParseVersion(cluster)
	if haveErr != nil || wantErr != nil {
		return false
	}
	switch {
	case len(want) > 1 && want[0] == 2:
		return have.In(calico.Version{1, want[1]})
	case want.In(calico.Version{3, 0}) && have.In(calico.Version{2, 0}):
		return true
	}
	return slices.Equal(have, want)
}
