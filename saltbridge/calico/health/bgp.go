package health

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"saltbridge/saltbridge/calico/bird"
)

// birdFacts is what one address family's BIRD said.
type birdFacts struct {
	Socket string `json:"socket"`
	bird.Status
}

// socket is where one address family's BIRD is looked for.
type socket struct {
	family, path string
	expected     bool
}

const maxPeersNamed = 10

// checkBGP may consult the datastore only when that is being checked too.
func (r *round) checkBGP(ctx context.Context, withDatastore bool) Finding {
	facts := map[string]birdFacts{}
	var problems []string
	for _, socket := range r.birdSockets(withDatastore) {
		status, err := bird.Query(ctx, socket.path)
		switch {
		case err == nil:
			facts[socket.family] = birdFacts{socket.path, status}
		case socket.expected || !errors.Is(err, fs.ErrNotExist):
			problems = append(problems, err.Error())
		}
	}
	if len(facts) == 0 {
		if reason := r.whyNoBIRD(withDatastore); reason != "" {
			return found(Skipped, nil, "this node has no BIRD: %s", reason)
		}
		return found(Failed, nil, "%s; nothing shows that this node does without BGP", strings.Join(problems, "; "))
	}
	established, down := tally(slices.Concat(facts["ipv4"].Peers, facts["ipv6"].Peers))
	summary := fmt.Sprintf("%d of %d peers are established", established, established+len(down))
	if established < r.MinPeers {
		summary += fmt.Sprintf(", want at least %d", r.MinPeers)
	}
	if len(down) > maxPeersNamed {
		down = append(down[:maxPeersNamed], fmt.Sprintf("%d more are not established", len(down)-maxPeersNamed))
	}
	if problems = append(problems, down...); len(problems) > 0 || established < r.MinPeers {
		return found(Failed, facts, "%s", strings.Join(append([]string{summary}, problems...), "; "))
	}
	return found(Passed, facts, "%s", summary)
}

// tally leaves out workloads, whose sessions come and go with them.
func tally(peers []bird.Peer) (established int, down []string) {
	for _, peer := range peers {
		switch {
		case peer.Type == bird.LocalWorkload:
		case peer.Established:
			established++
		case peer.Info == "Established":
			down = append(down, fmt.Sprintf("%s is connected, but BIRD has not sent its routes (state %s)", cmp.Or(peer.Address, peer.Name), peer.State))
		default:
			down = append(down, fmt.Sprintf("%s is %s", cmp.Or(peer.Address, peer.Name), cmp.Or(peer.Info, peer.State)))
		}
	}
	return established, down
}

// birdSockets expects both families in one folder, unless both are named.
func (r *round) birdSockets(withDatastore bool) []socket {
	folder := filepath.Dir(cmp.Or(r.BirdSocket, r.Bird6Socket))
	if r.BirdSocket == "" && r.Bird6Socket == "" {
		folder = filepath.Join(r.Root, "var/run/calico")
		if other := filepath.Join(r.Root, "var/run/bird"); !exists(folder, "bird.ctl") && exists(other, "bird.ctl") {
			folder = other
		}
	}
	ipv4 := socket{"ipv4", cmp.Or(r.BirdSocket, filepath.Join(folder, "bird.ctl")), r.BirdSocket != "" || r.Bird6Socket == ""}
	ipv6 := socket{"ipv6", cmp.Or(r.Bird6Socket, filepath.Join(folder, "bird6.ctl")), r.Bird6Socket != ""}
	if ipv4.path == ipv6.path {
		return []socket{{"ipv6", ipv6.path, true}}
	}
	// A BIRD that is stopped removes its socket.
	if withDatastore && !ipv6.expected && !exists(ipv6.path) {
		cluster, _ := r.cluster()
		ipv6.expected = cluster.Routing != nil && cluster.Routing.IPv6BGPPools > 0
	}
	return []socket{ipv4, ipv6}
}

// whyNoBIRD gives positive evidence that this node is not meant to run BIRD,
// or nothing. A silent socket is none: that is what a dead BIRD looks like.
func (r *round) whyNoBIRD(withDatastore bool) string {
	if felix := r.felix(); felix != nil {
		switch backend := felix.setting("CALICO_NETWORKING_BACKEND"); backend {
		case "vxlan", "none", "gobgp":
			return "calico/node runs with the backend " + backend
		case "":
		default:
			return ""
		}
	}
	crashed := slices.ContainsFunc(r.birdSockets(false), func(s socket) bool { return exists(s.path) })
	if crashed || !withDatastore {
		return ""
	}
	cluster, err := r.cluster()
	if err != nil || cluster.Routing == nil || cluster.Routing.BGPPeers > 0 {
		return ""
	}
	// The cluster type is weak evidence: whoever installs Calico chooses it,
	// and the VXLAN manifest says "bgp" too.
	routing, types := cluster.Routing, strings.Split(cluster.ClusterType, ",")
	switch {
	case routing.Pools > 0 && routing.VXLANPools == routing.Pools:
		return "every IP pool uses VXLAN, and there are no BGP peers"
	case slices.Contains(types, "bgp"):
	case slices.Contains(types, "canal"), routing.Pools == 0 && cluster.ClusterType != "":
		return fmt.Sprintf("the cluster's type is %q, and Calico routes no IP pool", cluster.ClusterType)
	}
	return ""
}

func exists(path ...string) bool {
	_, err := os.Lstat(filepath.Join(path...))
	return err == nil
}
