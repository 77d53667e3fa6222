package netfilter

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// coverage is how much of a redirect's traffic a rule matches. A rule covers
// as much as the least of its conditions.
type coverage int

const (
	coversNone coverage = iota
	// coversUnknown is for a condition that cannot be judged, such as a mark or a set.
	coversUnknown
	coversSome
	coversAll
)

func (c coverage) negated() coverage {
	switch c {
	case coversNone:
		return coversAll
	case coversAll:
		return coversNone
	}
	return c
}

// field is the part of a packet that a condition looks at.
type field int

const (
	otherField field = iota
	inInterface
	protocol
	sourceAddress
	destinationAddress
	destinationPort
	// destinationType is the kind of address, such as LOCAL.
	destinationType
	// connectionState and synOnly are judged for a first packet, the only one that nat sees.
	connectionState
	synOnly
)

// condition holds when its field has one of the values, spelled as by iptables.
type condition struct {
	field   field
	values  []string
	negated bool
}

// traffic is what a redirect takes.
type traffic struct {
	Redirect
	// local says that the destination is an address of this host.
	local bool
}

func (t traffic) coveredBy(conditions []condition) coverage {
	least := coversAll
	for _, c := range conditions {
		most := coversNone
		for _, value := range c.values {
			most = max(most, t.matches(c.field, value))
		}
		if c.negated {
			most = most.negated()
		}
		least = min(least, most)
	}
	return least
}

func (t traffic) matches(f field, value string) coverage {
	switch {
	case f == inInterface && includesInterface(value, t.Interface):
		return coversAll
	case f == inInterface && includesInterface(t.Interface, value), f == sourceAddress:
		return coversSome
	case f == inInterface:
		return coversNone
	case f == protocol:
		return allIf(slices.Contains([]string{"tcp", "6", "all", "0"}, value))
	case f == destinationAddress:
		return matchAddress(value, t.Destination.Addr())
	case f == destinationPort:
		return matchPort(value, t.Destination.Port())
	case f == destinationType && value == "LOCAL":
		return allIf(t.local)
	case f == synOnly, f == connectionState && strings.EqualFold(value, "new"):
		return coversAll
	case f == connectionState && slices.Contains([]string{"established", "related"}, strings.ToLower(value)):
		return coversNone
	}
	return coversUnknown
}

func allIf(holds bool) coverage {
	if holds {
		return coversAll
	}
	return coversNone
}

// includesInterface reports whether every name that fits inner also fits outer.
func includesInterface(outer, inner string) bool {
	prefix, wild := strings.CutSuffix(outer, "+")
	return outer == inner || wild && strings.HasPrefix(inner, prefix)
}

// matchAddress reads an address, a prefix, or a range such as "A-B".
func matchAddress(value string, address netip.Addr) coverage {
	if prefix, err := netip.ParsePrefix(value); err == nil {
		return allIf(prefix.Contains(address))
	}
	ends := strings.Split(value, "-")
	first, firstErr := netip.ParseAddr(ends[0])
	last, lastErr := netip.ParseAddr(ends[len(ends)-1])
	if firstErr != nil || lastErr != nil {
		return coversUnknown
	}
	return allIf(first.Compare(address) <= 0 && address.Compare(last) <= 0)
}

// matchPort reads a port, or a range such as "1:1024".
func matchPort(value string, port uint16) coverage {
	ends := strings.Split(value, ":")
	first, firstErr := strconv.Atoi(ends[0])
	last, lastErr := strconv.Atoi(ends[len(ends)-1])
	if firstErr != nil || lastErr != nil {
		return coversUnknown
	}
	return allIf(first <= int(port) && int(port) <= last)
}
