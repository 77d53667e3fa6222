package health

import (
	"cmp"
	"compress/gzip"
	"context"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"saltbridge/saltbridge/calico"
)

// usualModules are those that Felix's iptables rules need, with the kernel
// option that builds each.
var usualModules = map[string]string{
	"ip_set":               "IP_SET",
	"ip_tables":            "IP_NF_IPTABLES",
	"ipt_rpfilter":         "IP_NF_MATCH_RPFILTER",
	"nf_conntrack_netlink": "NF_CT_NETLINK",
	"xt_addrtype":          "NETFILTER_XT_MATCH_ADDRTYPE",
	"xt_conntrack":         "NETFILTER_XT_MATCH_CONNTRACK",
	"xt_mark":              "NETFILTER_XT_MARK",
	"xt_multiport":         "NETFILTER_XT_MATCH_MULTIPORT",
	"xt_set":               "NETFILTER_XT_SET",
	ipv6Module:             "IP6_NF_IPTABLES",
}

// ipv6Module is reported, and not required unless it is asked for.
const ipv6Module = "ip6_tables"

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
}

func (r *round) checkSystem(context.Context) Finding {
	release := strings.TrimSpace(readText(r.Root, "proc/sys/kernel/osrelease"))
	version, err := calico.ParseVersion(release)
	if err != nil {
		return found(Skipped, nil, "cannot read the kernel's version: %v", err)
	}
	facts := systemFacts{Kernel: release, Modules: map[string]string{}}
	if least, _ := calico.ParseVersion(r.MinKernel); version.Before(least) {
		return found(Failed, facts, "the kernel is %s, want %s or later", release, r.MinKernel)
	}
	kernel := readKernel(r.Root, release)
	wanted := r.Modules
	if wanted == nil {
		wanted = slices.Sorted(maps.Keys(usualModules))
	}
	var absent []string
	for _, module := range wanted {
		facts.Modules[module] = kernel.find(strings.ReplaceAll(module, "-", "_"))
		if facts.Modules[module] == missing && (r.Modules != nil || module != ipv6Module) {
			absent = append(absent, module)
		}
	}
	switch {
	case len(absent) > 0 && !kernel.described:
		return found(Skipped, nil, "kernel %s has neither a module list nor a configuration to show %s", release, strings.Join(absent, ", "))
	case len(absent) > 0:
		return found(Failed, facts, "kernel %s lacks %s", release, strings.Join(absent, ", "))
	case facts.Modules[ipv6Module] == missing:
		return found(Passed, facts, "kernel %s has the modules, except %s, which IPv6 needs", release, ipv6Module)
	}
	return found(Passed, facts, "kernel %s has the modules", release)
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

func (k kernel) find(module string) string {
	if how := k.modules[module]; how != "" {
		return how
	}
	// "=m" does not count: it says that a module was built, not that it is installed.
	guess := strings.Replace(strings.ToUpper(module), "XT_", "NETFILTER_XT_MATCH_", 1)
	if slices.Contains(k.options, "CONFIG_"+cmp.Or(usualModules[module], guess)+"=y") || exists(k.root, "sys/module", module) {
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
