package health

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"saltbridge/saltbridge/calico/datastore"
	"saltbridge/saltbridge/check"
)

// onHost builds a round on a root of the given files, whose datastore says cluster.
func onHost(t *testing.T, files map[string]string, cluster *datastore.Cluster) *round {
	t.Helper()
	root := t.TempDir()
	for name, text := range files {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return &round{
		Node:  Node{Root: root, MinKernel: "3.10"},
		felix: func() *felixProcess { return findFelix(root) },
		cluster: func() (datastore.Cluster, error) {
			if cluster == nil {
				return datastore.Cluster{}, datastore.ErrNotConfigured
			}
			return *cluster, nil
		},
	}
}

func felixWith(variable string) map[string]string {
	return map[string]string{"proc/7/cmdline": "calico-node\x00-felix\x00", "proc/7/environ": "A=b\x00" + variable + "\x00"}
}

func expect(t *testing.T, name string, got check.Finding, verdict check.Verdict, detail string) {
	t.Helper()
	if got.Verdict != verdict || !strings.Contains(got.Detail, detail) {
		t.Errorf("%s: got %s (%s), want %s (%s)", name, got.Verdict, got.Detail, verdict, detail)
	}
}

func TestBGPIsLeftOutOnlyOnEvidence(t *testing.T) {
	cluster := func(clusterType string, routing datastore.Routing) *datastore.Cluster {
		return &datastore.Cluster{ClusterType: clusterType, Routing: &routing}
	}
	vxlan := cluster("k8s,bgp", datastore.Routing{Pools: 1, VXLANPools: 1})
	for name, c := range map[string]struct {
		files   map[string]string
		cluster *datastore.Cluster
		want    check.Verdict
	}{
		"nothing is known":         {nil, nil, check.Failed},
		"VXLAN pools":              {nil, vxlan, check.Skipped},
		"the VXLAN backend":        {felixWith("CALICO_NETWORKING_BACKEND=vxlan"), nil, check.Skipped},
		"policy only":              {felixWith("CALICO_NETWORKING_BACKEND=none"), nil, check.Skipped},
		"GoBGP":                    {felixWith("CALICO_NETWORKING_BACKEND=gobgp"), nil, check.Skipped},
		"canal":                    {nil, cluster("k8s,canal", datastore.Routing{Pools: 1}), check.Skipped},
		"no pools and no bgp":      {nil, cluster("k8s,operator", datastore.Routing{}), check.Skipped},
		"the BIRD backend":         {felixWith("CALICO_NETWORKING_BACKEND=bird"), vxlan, check.Failed},
		"a crashed BIRD's socket":  {map[string]string{"var/run/calico/bird.ctl": ""}, vxlan, check.Failed},
		"one pool without VXLAN":   {nil, cluster("k8s", datastore.Routing{Pools: 2, VXLANPools: 1}), check.Failed},
		"VXLAN pools and a peer":   {nil, cluster("k8s", datastore.Routing{Pools: 1, VXLANPools: 1, BGPPeers: 1}), check.Failed},
		"no pools yet":             {nil, cluster("k8s,bgp", datastore.Routing{}), check.Failed},
		"no pools and no type":     {nil, cluster("", datastore.Routing{}), check.Failed},
		"pools that can't be read": {nil, &datastore.Cluster{ClusterType: "k8s"}, check.Failed},
	} {
		expect(t, name, onHost(t, c.files, c.cluster).checkBGP(t.Context(), true), c.want, "BIRD")
	}
}

func TestIPv6BIRDIsExpectedWithAnIPv6Pool(t *testing.T) {
	cluster := &datastore.Cluster{Routing: &datastore.Routing{Pools: 1, IPv6BGPPools: 1}}
	expect(t, "IPv6 pool", onHost(t, nil, cluster).checkBGP(t.Context(), true), check.Failed, "bird6.ctl")
}

func TestWhichClientSuitsWhichCluster(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"v1.6.4", "v2.6.12"}: true, {"v2.0.6", "v3.0.8"}: true, {"v3.1.3", "v3.1.3"}: true,
		{"v1.5.0", "v2.6.12"}: false, {"v1.6.4", "v3.1.3"}: false, {"v2.0.6", "v3.1.3"}: false, {"v3.1.3", ""}: false,
	} {
		if suits(pair[0], pair[1]) != want {
			t.Errorf("%q: want %t", pair, want)
		}
	}
}

func FuzzCalicoctlOutput(f *testing.F) {
	f.Add("Client Version:    v3.30.3\nGit commit:        0a1b\nCluster Version:   v3.30.3\n", 24)
	f.Fuzz(func(t *testing.T, output string, length int) {
		// The program is killed at the first match, so no cut may give another version.
		early := clientVersionLine.FindStringSubmatch(output[:min(max(length, 0), len(output))])
		if early != nil && early[1] != clientVersionLine.FindStringSubmatch(output)[1] {
			t.Errorf("%q was read from a part of %q", early[1], output)
		}
	})
}

func FuzzModuleLists(f *testing.F) {
	f.Add("kernel/net/xt_set.ko.zst: kernel/ip_set.ko.zst\n")
	f.Fuzz(func(t *testing.T, text string) {
		files := map[string]string{"proc/modules": text, "lib/modules/6.1/modules.dep": text, "boot/config-6.1": text, "proc/config.gz": text}
		how := readKernel(onHost(t, files, nil).Root, "6.1").find("xt_set")
		if how != missing && !strings.Contains(strings.ToLower(text), "set") {
			t.Errorf("xt_set is %s by %q", how, text)
		}
	})
}

func TestSilentFelix(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	listener.Close()
	off := felixWith("A=c")
	off[nodeMarker] = "node1"
	for name, c := range map[string]struct {
		files  map[string]string
		want   check.Verdict
		detail string
	}{
		"endpoint off": {off, check.Skipped, "FELIX_HEALTHENABLED"},
		"endpoint on":  {felixWith("FELIX_HEALTHENABLED=True"), check.Failed, "refused"},
		"Felix dead":   {map[string]string{nodeMarker: "node1"}, check.Failed, "has run on this host"},
		"never ran":    {nil, check.Failed, "not running"},
	} {
		r := onHost(t, c.files, nil)
		r.FelixURL = "http://" + listener.Addr().String()
		expect(t, name, r.checkFelix(t.Context()), c.want, c.detail)
	}
}

func TestModulesAreFoundWhereverTheKernelListsThem(t *testing.T) {
	const dep, builtin = "lib/modules/6.1.0-1/modules.dep", "lib/modules/6.1.0-1/modules.builtin"
	for _, c := range []struct {
		file, text string
		want       check.Verdict
		detail     string
	}{
		{"proc/modules", "xt_set 16384 0 - Live\n", check.Passed, ""},
		{dep, "kernel/net/xt_set.ko.zst: kernel/ip_set.ko.zst\n", check.Passed, ""},
		{builtin, "kernel/net/netfilter/xt_set.ko\n", check.Passed, ""},
		{"boot/config-6.1.0-1", "CONFIG_NETFILTER_XT_SET=y\n", check.Passed, ""},
		{"proc/net/ip_tables_matches", "tcp\nset\n", check.Passed, ""},
		{"boot/config-6.1.0-1", "CONFIG_NETFILTER_XT_SET=m\n", check.Failed, "lacks xt_set"},
		{dep, "kernel/xt_settle.ko: kernel/xt_set.ko\n", check.Failed, "lacks xt_set"},
		{"proc/modules", "ext4 1 0\n", check.Skipped, "neither"},
		{"proc/sys/kernel/osrelease", "3.2.0\n", check.Failed, "want 3.10 or later"},
	} {
		r := onHost(t, map[string]string{"proc/sys/kernel/osrelease": "6.1.0-1\n", c.file: c.text}, nil)
		r.Modules = []string{"xt_set"}
		expect(t, c.file+" "+c.text, r.checkSystem(false), c.want, c.detail)
	}
}

func TestARunWithoutAnyCheckIsNotHealthy(t *testing.T) {
	node := Node{Root: t.TempDir(), Calicoctl: "/nonexistent"}
	checks := []string{System, Client}
	if report := check.Look(t.Context(), node.Checks(t.Context(), checks, nil)); report.Healthy() || len(report.With(check.Skipped)) != 2 {
		t.Errorf("want both skipped and no health, got\n%s", report)
	}
	if report := check.Look(t.Context(), node.Checks(t.Context(), checks, checks)); len(report.With(check.Failed)) != 2 {
		t.Errorf("want both failed once asked for, got\n%s", report)
	}
}
