package health

import (
	"fmt"
	"strings"
	"testing"

	"saltbridge/saltbridge/calico/bird"
	"saltbridge/saltbridge/check"
)

// peers reads a letter for each: established, down, waiting for this BIRD, or a workload.
func peers(letters string) birdFacts {
	kinds := map[rune]bird.Peer{
		'e': {State: "up", Info: "Established", Established: true},
		'd': {State: "start", Info: "Connect"},
		'w': {State: "wait", Info: "Established"},
		'l': {State: "start", Info: "Connect", Type: bird.LocalWorkload},
	}
	var facts birdFacts
	for i, letter := range letters {
		peer := kinds[letter]
		peer.Address = fmt.Sprint("192.0.2.", i+1)
		facts.Peers = append(facts.Peers, peer)
	}
	return facts
}

func TestThisNodesFaultIsToldFromAnothers(t *testing.T) {
	for name, c := range map[string]struct {
		ipv4, ipv6 string
		least      int
		mesh       bool
		want       check.Verdict
		detail     string
	}{
		"one machine is off":          {ipv4: "eeeeeeeeed", want: check.Passed, detail: "9 of 10 peers are established; 192.0.2.10 is Connect"},
		"and five are wanted":         {ipv4: "eeeeeeeeed", least: 5, want: check.Passed, detail: "192.0.2.10 is Connect"},
		"and all are wanted":          {ipv4: "eeeeeeeeed", least: 10, want: check.Failed, detail: "want at least 10"},
		"one of two reflectors":       {ipv4: "ed", ipv6: "ed", want: check.Passed, detail: "2 of 4"},
		"this node is cut off":        {ipv4: "ddd", want: check.Failed, detail: "want at least half"},
		"from most":                   {ipv4: "eeddd", want: check.Failed, detail: "want at least half"},
		"which min_peers may allow":   {ipv4: "eeddd", least: 2, want: check.Passed, detail: "2 of 5"},
		"its IPv6 is broken":          {ipv4: "eee", ipv6: "ddd", want: check.Failed, detail: "half of those for IPv6"},
		"its routes are not sent yet": {ipv4: "eew", least: 1, want: check.Failed, detail: "has not sent its routes (state wait)"},
		"workloads do not count":      {ipv4: "elll", want: check.Passed, detail: "1 of 1"},
		"a cluster of one":            {want: check.Passed, detail: "0 of 0"},
		"a mesh that BIRD lacks":      {mesh: true, want: check.Failed, detail: "has not been given the other nodes"},
		"many are named in part":      {ipv4: strings.Repeat("ed", 12), want: check.Passed, detail: "2 more are not established"},
	} {
		r := &round{Node: Node{MinPeers: c.least}, hasMesh: func() bool { return c.mesh }}
		finding := r.judgePeers(map[string]birdFacts{"ipv4": peers(c.ipv4), "ipv6": peers(c.ipv6)}, nil, true)
		expect(t, name, finding, c.want, c.detail)
		if warned := finding.Warning != ""; warned != (c.want == check.Passed && strings.Contains(c.ipv4, "d")) {
			t.Errorf("%s: got the warning %q", name, finding.Warning)
		}
	}
}
