package health

import (
	"strings"
	"testing"

	"saltbridge/saltbridge/calico/datastore"
	"saltbridge/saltbridge/check"
)

func TestTheSystemCheckAsksForWhatTheDataPlaneNeeds(t *testing.T) {
	const (
		matches = "ip_set ipt_rpfilter nf_conntrack_netlink xt_addrtype xt_conntrack xt_mark xt_multiport xt_set"
		old     = matches + " ip_tables"
		compat  = matches + " nf_tables nft_compat nft_ct"
		pure    = "nf_tables nft_ct nf_conntrack_netlink"
	)
	configured := func(shared, own datastore.FelixSettings) *datastore.Cluster {
		return &datastore.Cluster{Version: "v3.30.3", Felix: map[string]datastore.FelixSettings{"default": shared, "node.one": own}}
	}
	on, off := datastore.FelixSettings{NFTablesMode: "Enabled"}, datastore.FelixSettings{NFTablesMode: "Disabled"}
	for name, c := range map[string]struct {
		modules, variable string
		cluster           *datastore.Cluster
		want              check.Verdict
		detail            string
	}{
		"an old kernel":           {modules: old, want: check.Passed, detail: "for iptables-legacy, except ip6_tables"},
		"no ip_tables":            {modules: compat, want: check.Passed, detail: "for iptables-nft"},
		"nftables only":           {modules: pure, want: check.Passed, detail: "for nftables"},
		"no netfilter":            {modules: "ext4", want: check.Failed, detail: "nft_ct, nf_conntrack_netlink for nftables"},
		"legacy is chosen":        {compat, "FELIX_IPTABLESBACKEND=Legacy", nil, check.Failed, "lacks ip_tables for iptables-legacy"},
		"nft is chosen":           {old, "FELIX_IPTABLESBACKEND=NFT", nil, check.Failed, "lacks nf_tables, nft_compat for iptables-nft"},
		"nftables is chosen":      {old, "FELIX_NFTABLESMODE=Enabled", nil, check.Failed, "lacks nf_tables, nft_ct for nftables"},
		"in the datastore":        {old, "", configured(on, datastore.FelixSettings{}), check.Failed, "for nftables"},
		"but not for this node":   {pure, "", configured(on, off), check.Failed, "for iptables-nft"},
		"the variable wins":       {pure, "FELIX_NFTABLESMODE=Enabled", configured(off, off), check.Passed, "for nftables"},
		"Calico 2 has one choice": {compat, "", &datastore.Cluster{Version: "v2.6.12"}, check.Failed, "lacks ip_tables"},
		"3.28 has no nftables":    {pure, "", &datastore.Cluster{Version: "v3.28.1"}, check.Failed, "for iptables-nft"},
	} {
		files := felixWith(c.variable)
		files["proc/sys/kernel/osrelease"], files[nodeMarker] = "6.12", "one\n"
		files["lib/modules/6.12/modules.builtin"] = strings.ReplaceAll(c.modules+" ", " ", ".ko\n")
		expect(t, name, onHost(t, files, c.cluster).checkSystem(true), c.want, c.detail)
	}
}
