package health

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"saltbridge/saltbridge/calico/bird"
	"saltbridge/saltbridge/check"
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
func (r *round) checkBGP(ctx context.Context, withDatastore bool) check.Finding {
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
			return check.Skip("this node has no BIRD: %s", reason)
		}
		return check.Fail("%s; nothing shows that this node does without BGP", strings.Join(problems, "; "))
	}
	return r.judgePeers(facts, problems, withDatastore)
}

// judgePeers tells this node's fault from another's. A machine that is off takes
// one session from each node, while a node that is cut off loses most of its own.
func (r *round) judgePeers(facts map[string]birdFacts, problems []string, withDatastore bool) check.Finding {
	all := tally(slices.Concat(facts["ipv4"].Peers, facts["ipv6"].Peers))
	summary := fmt.Sprintf("%d of %d peers are established", all.established, all.total())
	enough := all.established >= r.MinPeers
	if !enough {
		summary += fmt.Sprintf(", want at least %d", r.MinPeers)
	}
	if r.MinPeers == 0 {
		for _, family := range slices.Sorted(maps.Keys(facts)) {
			if own := tally(facts[family].Peers); 2*own.established < own.total() {
				enough = false
				summary += ", want at least half of those for " + familyNames[family]
			}
		}
		if all.total() == 0 && withDatastore && r.hasMesh() {
			problems = append(problems, "BIRD has not been given the other nodes of the mesh")
		}
	}
	detail := strings.Join(slices.Concat([]string{summary}, problems, nameSome(slices.Concat(all.restarting, all.down))), "; ")
	if !enough || len(problems) > 0 || len(all.restarting) > 0 {
		return check.Fail("%s", detail).WithFacts(facts)
	}
	finding := check.Pass("%s", detail).WithFacts(facts)
	if len(all.down) > 0 {
		finding.Warning = "Not every BGP peer is established: " + strings.Join(nameSome(all.down), "; ")
	}
	return finding
}

var familyNames = map[string]string{"ipv4": "IPv4", "ipv6": "IPv6"}

func nameSome(peers []string) []string {
	if len(peers) <= maxPeersNamed {
		return peers
	}
	return append(slices.Clone(peers[:maxPeersNamed]), fmt.Sprintf("%d more are not established", len(peers)-maxPeersNamed))
}

// sessions counts the peers that are up, and describes the others.
type sessions struct {
	established int
	// restarting are those that wait for this node's BIRD, and down the rest.
	restarting, down []string
}

func (s sessions) total() int { return s.established + len(s.restarting) + len(s.down) }

// tally leaves out workloads, whose sessions come and go with them.
func tally(peers []bird.Peer) (s sessions) {
	for _, peer := range peers {
		name := cmp.Or(peer.Address, peer.Name)
		switch {
		case peer.Type == bird.LocalWorkload:
		case peer.Established:
			s.established++
		case peer.Info == "Established":
			s.restarting = append(s.restarting, fmt.Sprintf("%s is connected, but BIRD has not sent its routes (state %s)", name, peer.State))
		default:
			s.down = append(s.down, fmt.Sprintf("%s is %s", name, cmp.Or(peer.Info, peer.State)))
		}
	}
	return s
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
