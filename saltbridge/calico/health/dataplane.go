package health

import (
	"cmp"
	"slices"
	"strings"

	"saltbridge/saltbridge/calico"
	"saltbridge/saltbridge/calico/datastore"
)

// dataPlane is one way for Felix to write its rules. The eBPF data plane uses
// one of these too, for part of them.
type dataPlane struct {
	name    string
	modules []string
	// since is the first Calico that has it.
	since calico.Version
	// ipv6Module is reported, and not required.
	ipv6Module string
}

// matchModules are what iptables rules need under either back end.
var matchModules = []string{
	"ip_set", "ipt_rpfilter", "nf_conntrack_netlink", "xt_addrtype", "xt_conntrack", "xt_mark", "xt_multiport", "xt_set",
}

var (
	iptablesLegacy = dataPlane{name: "iptables-legacy", modules: append([]string{"ip_tables"}, matchModules...), ipv6Module: "ip6_tables"}
	iptablesNFT    = dataPlane{name: "iptables-nft", modules: append([]string{"nf_tables", "nft_compat"}, matchModules...), since: calico.Version{3, 8}}
	nftables       = dataPlane{name: "nftables", modules: []string{"nf_tables", "nft_ct", "nf_conntrack_netlink"}, since: calico.Version{3, 29}}
)

// dataPlanes lists those that this node's Felix may be using: one, where its
// settings say which.
func (r *round) dataPlanes(withDatastore bool) []dataPlane {
	var cluster datastore.Cluster
	if withDatastore {
		cluster, _ = r.cluster() // The datastore check reports a failure.
	}
	felix := r.felix()
	node := cmp.Or(felix.setting("NODENAME"), strings.TrimSpace(readText(r.Root, nodeMarker)))
	// This is Felix's own order.
	own, shared := cluster.Felix["node."+node], cluster.Felix["default"]
	mode := strings.ToLower(cmp.Or(felix.setting("FELIX_NFTABLESMODE"), own.NFTablesMode, shared.NFTablesMode))
	backend := strings.ToLower(cmp.Or(felix.setting("FELIX_IPTABLESBACKEND"), own.IptablesBackend, shared.IptablesBackend))

	var planes []dataPlane
	if mode != "enabled" && backend != "nft" {
		planes = append(planes, iptablesLegacy)
	}
	if mode != "enabled" && backend != "legacy" {
		planes = append(planes, iptablesNFT)
	}
	// A chosen back end speaks for iptables, unless nftables is asked for as well.
	choseBackend := backend == "nft" || backend == "legacy"
	if mode == "enabled" || mode == "auto" || mode == "" && !choseBackend {
		planes = append(planes, nftables)
	}
	version, err := calico.ParseVersion(cluster.Version)
	if err != nil {
		return planes
	}
	available := slices.DeleteFunc(slices.Clone(planes), func(plane dataPlane) bool { return version.Before(plane.since) })
	if len(available) == 0 {
		return planes
	}
	return available
}
