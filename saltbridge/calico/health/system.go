package health

import (
	"cmp"
	"compress/gzip"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"saltbridge/saltbridge/calico"
	"saltbridge/saltbridge/check"
)

// kernelOptions has the option that builds each module of the data planes.
var kernelOptions = map[string]string{
	"ip_set":               "IP_SET",
	"ip_tables":            "IP_NF_IPTABLES",
	"ip6_tables":           "IP6_NF_IPTABLES",
	"ipt_rpfilter":         "IP_NF_MATCH_RPFILTER",
	"nf_conntrack_netlink": "NF_CT_NETLINK",
	"nf_tables":            "NF_TABLES",
	"nft_compat":           "NFT_COMPAT",
	"nft_ct":               "NFT_CT",
	"xt_addrtype":          "NETFILTER_XT_MATCH_ADDRTYPE",
	"xt_conntrack":         "NETFILTER_XT_MATCH_CONNTRACK",
	"xt_mark":              "NETFILTER_XT_MARK",
	"xt_multiport":         "NETFILTER_XT_MATCH_MULTIPORT",
	"xt_set":               "NETFILTER_XT_SET",
}

// How a module is present.
const (
	loaded   = "loaded"
	builtIn  = "built in"
	loadable = "loadable"
	missing  = "missing"
)

type systemFacts struct {
	Kernel  string            `json:"kernel"`
	Modules map[string]string `json:"modules"`
	// DataPlane is the one whose modules were found.
	DataPlane string `json:"data_plane,omitempty"`
}

// checkSystem may consult the datastore only when that is being checked too.
func (r *round) checkSystem(withDatastore bool) check.Finding {
	release := strings.TrimSpace(readText(r.Root, "proc/sys/kernel/osrelease"))
	version, err := calico.ParseVersion(release)
	if err != nil {
		return check.Skip("cannot read the kernel's version: %v", err)
	}
	facts := systemFacts{Kernel: release, Modules: map[string]string{}}
	if least, _ := calico.ParseVersion(r.MinKernel); version.Before(least) {
		return check.Fail("the kernel is %s, want %s or later", release, r.MinKernel).WithFacts(facts)
	}
	kernel := readKernel(r.Root, release)
	planes := []dataPlane{{modules: r.Modules}}
	if r.Modules == nil {
		planes = r.dataPlanes(withDatastore)
	}
	var lacks []string
	for _, plane := range planes {
		suffix := ""
		if plane.name != "" {
			suffix = " for " + plane.name
		}
		states, absent := kernel.findAll(plane.modules)
		if len(absent) > 0 {
			maps.Copy(facts.Modules, states)
			lacks = append(lacks, strings.Join(absent, ", ")+suffix)
			continue
		}
		facts.Modules, facts.DataPlane = states, plane.name
		if plane.ipv6Module != "" {
			if states[plane.ipv6Module] = kernel.find(plane.ipv6Module); states[plane.ipv6Module] == missing {
				suffix += ", except " + plane.ipv6Module + ", which IPv6 needs"
			}
		}
		return check.Pass("kernel %s has the modules%s", release, suffix).WithFacts(facts)
	}
	if !kernel.described {
		return check.Skip("kernel %s has neither a module list nor a configuration to show %s", release, lacks[0])
	}
	return check.Fail("kernel %s lacks %s", release, strings.Join(lacks, "; and ")).WithFacts(facts)
}

// kernel knows modules by name, and built-in code by its option.
type kernel struct {
	root    string
	modules map[string]string
	options []string
	// described is false when only what is loaded can be seen.
	described bool
}

func readKernel(root, release string) kernel {
	k := kernel{root: root, modules: map[string]string{}}
	for _, list := range [][2]string{{"modules.dep", loadable}, {"modules.builtin", builtIn}} {
		for line := range strings.Lines(readText(root, "lib/modules", release, list[0])) {
			path, _, _ := strings.Cut(line, ".ko")
			k.modules[strings.ReplaceAll(filepath.Base(path), "-", "_")] = list[1]
		}
	}
	config := cmp.Or(readGzip(filepath.Join(root, "proc/config.gz")), readText(root, "boot/config-"+release))
	k.options = strings.Split(config, "\n")
	k.described = config != "" || len(k.modules) > 0
	for line := range strings.Lines(readText(root, "proc/modules")) {
		name, _, _ := strings.Cut(line, " ")
		k.modules[name] = loaded
	}
	return k
}

func (k kernel) findAll(modules []string) (states map[string]string, absent []string) {
	states = map[string]string{}
	for _, module := range modules {
		if states[module] = k.find(strings.ReplaceAll(module, "-", "_")); states[module] == missing {
			absent = append(absent, module)
		}
	}
	return states, absent
}

func (k kernel) find(module string) string {
	if how := k.modules[module]; how != "" {
		return how
	}
	// "=m" does not count: it says that a module was built, not that it is installed.
	guess := strings.Replace(strings.ToUpper(module), "XT_", "NETFILTER_XT_MATCH_", 1)
	if slices.Contains(k.options, "CONFIG_"+cmp.Or(kernelOptions[module], guess)+"=y") || exists(k.root, "sys/module", module) {
		return builtIn
	}
	match := strings.TrimPrefix(strings.TrimPrefix(module, "xt_"), "ipt_")
	matches := strings.Fields(readText(k.root, "proc/net/ip_tables_matches"))
	if match != module && slices.Contains(matches, match) || module == "ip_tables" && len(matches) > 0 {
		return builtIn
	}
	return missing
}

// readText gives nothing for a source that this kernel does not have.
func readText(path ...string) string {
	text, _ := os.ReadFile(filepath.Join(path...))
	return string(text)
}

func readGzip(path string) string {
	unpacked, err := gzip.NewReader(strings.NewReader(readText(path)))
	if err != nil {
		return ""
	}
	text, _ := io.ReadAll(unpacked)
	return string(text)
}
