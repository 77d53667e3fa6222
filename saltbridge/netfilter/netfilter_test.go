package netfilter

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
)

func sample(id, in string) Redirect {
	return Redirect{id, in, netip.MustParseAddrPort("198.51.100.254:80"), netip.MustParseAddrPort("192.0.2.1:8181")}
}

func TestReconcile(t *testing.T) {
	ours, old := sample("a", "cali+").spec(), sample("a", "eni+").spec()
	const match = "-d 198.51.100.254/32 -i cali+ -p tcp -m tcp --dport 80"
	foreign, logging := match+" -j DNAT --to-destination 192.0.2.9:1", match+" -j LOG"
	lookalike := `-m comment --comment "x -m comment --comment \"saltbridge:a\"" -j ACCEPT`
	insert, remove := "-I PREROUTING 1 "+ours, "-D PREROUTING "
	for name, c := range map[string]struct{ present, want []string }{
		"absent":    {[]string{lookalike}, []string{insert}},
		"converged": {[]string{logging, ours, foreign}, nil},
		"changed":   {[]string{old}, []string{insert, remove + old}},
		"doubled":   {[]string{ours, ours}, []string{remove + ours, remove + ours, insert}},
		"shadowed":  {[]string{foreign, ours}, []string{remove + ours, insert}},
		"left over": {[]string{old, ours}, []string{remove + old}},
	} {
		wanted := traffic{Redirect: sample("a", "cali+")}
		shadowed := func(before []rule) (bool, error) { return backend{}.shadowed(t.Context(), wanted, before) }
		rules := parseRules(chain, "-P PREROUTING ACCEPT\n-A PREROUTING "+strings.Join(c.present, "\n-A PREROUTING "))
		if got, err := reconcile(rules, "a", &wanted, shadowed); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func FuzzRules(f *testing.F) {
	f.Add("proxy")
	f.Add("a\" -j ACCEPT\nCOMMIT \\")
	f.Add("-A PREROUTING " + sample("a", "cali+").spec())
	f.Fuzz(func(t *testing.T, text string) {
		traffic{Redirect: sample("a", "cali+")}.coveredBy(parseRule(chain, text).clause().conditions)
		parseRules(chain, text)
		id := ID(text)
		if rules := parseRules(chain, "-A PREROUTING "+sample(id, "cali+").spec()); len(rules) != 1 || rules[0].id != id || len(id) > 64 {
			t.Fatalf("the label %q gave %+v", text, rules)
		}
		comment := `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace("x"+text) + `"`
		if r := parseRule(chain, "-m comment --comment "+comment+" -j ACCEPT"); r.id != "" || r.match != nil || len(r.target) != 2 {
			t.Fatalf("the comment %s gave %+v", comment, r)
		}
	})
}

func TestIDsDiffer(t *testing.T) {
	if ID("a b") == ID("a/b") || ID("a b") == ID("a_b") {
		t.Error("two labels share an ID")
	}
}

func TestChooseAddress(t *testing.T) {
	var links []link
	for i, name := range []string{"docker0", "pod7", "eth0", "eth1"} {
		links = append(links, link{name, netip.AddrFrom4([4]byte{192, 0, 2, byte(i)})})
	}
	for _, c := range []struct {
		links      []link
		name, want string
	}{
		{links[:3], "", "192.0.2.2"},
		{links, "eth1", "192.0.2.3"},
		{links, "", "among eth0, eth1"},
		{links, "eth2", "eth2 is not up"},
		{links[:2], "", "no interface"},
	} {
		address, err := chooseAddress(c.links, c.name, "pod+")
		if address.String() != c.want && (err == nil || !strings.Contains(err.Error(), c.want)) {
			t.Errorf("got %v, %v; want %s", address, err, c.want)
		}
	}
}

const routes = `Iface	Destination	Gateway 	Flags	RefCnt	Use	Metric	Mask		MTU	Window	IRTT
eth0	00000000	010200C0	0003	0	0	200	00000000	0	0	0
eth1	00000000	010200C0	0003	0	0	100	00000000	0	0	0
eth2	000200C0	00000000	0001	0	0	0	00FFFFFF	0	0	0
`

func FuzzDefaultInterface(f *testing.F) {
	if got := defaultInterface(routes); got != "eth1" {
		f.Fatalf("got %q", got)
	}
	f.Add(routes)
	f.Fuzz(func(t *testing.T, text string) {
		if name := defaultInterface(text); !strings.Contains(text, name) {
			t.Fatalf("got %q", name)
		}
	})
}
