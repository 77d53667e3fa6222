package netfilter

import (
	"fmt"
	"strings"
	"testing"
)

func TestCoverage(t *testing.T) {
	wanted := traffic{Redirect: sample("a", "cali+")}
	for match, want := range map[string]coverage{
		"":                                    coversAll,
		"-d 198.51.100.0/24 -i ca+ -p tcp":    coversAll,
		"! -d 10.0.0.0/8 ! -i docker0":        coversAll,
		"-p tcp -m tcp --dport 1:1024":        coversAll,
		"-p tcp -m multiport --dports 443,80": coversAll,
		"-m iprange --dst-range 198.51.100.1-198.51.100.254": coversAll,
		"-p tcp -m tcp --tcp-flags FIN,SYN,RST,ACK SYN":      coversAll,
		"-m state --state NEW,RELATED":                       coversAll,
		"-m conntrack --ctstate RELATED,ESTABLISHED":         coversNone,
		"-p tcp -m tcp ! --tcp-flags FIN,SYN,RST,ACK SYN":    coversNone,
		"-i cali12":                        coversSome,
		"! -i cali1+":                      coversSome,
		"-s 10.0.0.0/8":                    coversSome,
		"-m mark ! --mark 0x1":             coversUnknown,
		"-d 198.51.0.254/255.255.0.255":    coversUnknown,
		"-i eth0 -m set --match-set a dst": coversNone,
		"! -i cali+":                       coversNone,
		"-p udp":                           coversNone,
		"-p tcp -m tcp ! --dport 80":       coversNone,
		"-d 198.51.100.253/32":             coversNone,
		"-m addrtype --dst-type LOCAL":     coversNone,
	} {
		if got := wanted.coveredBy(parseRule(chain, match+" -j ACCEPT").conditions()); got != want {
			t.Errorf("%q covers %d, want %d", match, got, want)
		}
	}
}

func TestWalk(t *testing.T) {
	const others = `
-A cali-PREROUTING -m comment --comment "cali:r6XmIziWUJsdOK6Z" -j cali-fip-dnat
-A cali-fip-dnat -d 192.0.2.50/32 -j DNAT --to-destination 10.0.0.5
-A KUBE-SERVICES -d 10.96.0.1/32 -p tcp -m tcp --dport 443 -j UNREAD
-A KUBE-SERVICES -m addrtype --dst-type LOCAL -j UNREAD
-A WIDE -j MARK --set-xmark 0x1/0x1
-A WIDE -p tcp -j REDIRECT --to-ports 3128
-A SPARES -i cali+ -j RETURN
-A SPARES -j WIDE
`
	read := func(name string) ([]clause, error) {
		if name == "UNREAD" {
			return nil, fmt.Errorf("%s cannot be reached, and was read", name)
		}
		return clausesOf(parseRules(name, others)), nil
	}
	for spec, want := range map[string]string{
		"-j cali-PREROUTING": "",
		"-j KUBE-SERVICES":   "",
		"-j SPARES":          "",
		"-j LOG":             "",
		"-j WIDE":            "-A WIDE -p tcp -j REDIRECT --to-ports 3128",
		"-g SPARES":          "-A PREROUTING -g SPARES",
		"-p tcp -j RETURN":   "-A PREROUTING -p tcp -j RETURN",
		"-j CT --notrack":    "-A PREROUTING -j CT --notrack",
	} {
		takers, err := takersIn(traffic{Redirect: sample("a", "cali+")}, []clause{parseRule(chain, spec).clause()}, read)
		var got []string
		for _, taker := range takers {
			got = append(got, taker.text)
		}
		if err != nil || strings.Join(got, "\n") != want {
			t.Errorf("%s: got %q, %v; want %q", spec, got, err, want)
		}
	}
}
