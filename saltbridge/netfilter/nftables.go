package netfilter

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// The priorities, at PREROUTING, of iptables' nat table and of connection
// tracking. A lower one comes first.
const (
	iptablesPriority  = -100
	conntrackPriority = -200
)

// nftObject is one item of the listings that libnftables-json(5) describes.
type nftObject struct {
	Chain *nftChain
	Rule  *struct {
		Handle int
		Expr   []map[string]json.RawMessage
	}
}

type nftChain struct {
	Family, Table, Name, Type, Hook string
	Prio                            int
}

// nftTakers walks the tables that iptables does not show, and that may
// translate or untrack a packet first. Without nft, they cannot be read.
func nftTakers(ctx context.Context, t traffic) (takers []taker, err error) {
	program := findProgram("nft")
	if program == "" {
		return nil, nil
	}
	objects, err := nftList(ctx, program, "chains")
	for _, object := range objects {
		base := object.Chain
		if base == nil || !base.competes() {
			continue
		}
		read := func(chain string) ([]clause, error) { return base.readSibling(ctx, program, chain) }
		clauses, err := read(base.Name)
		if err != nil {
			return nil, err
		}
		found, err := takersIn(t, clauses, read)
		if err != nil {
			return nil, err
		}
		takers = append(takers, found...)
	}
	return takers, err
}

func (c *nftChain) competes() bool {
	isIptables := c.Family == "ip" && (c.Table == natTable || c.Table == rawTable) && c.Name == chain
	seesIPv4 := c.Family == "ip" || c.Family == "inet"
	translates := c.Type == "nat" && c.Prio <= iptablesPriority
	mayUntrack := c.Type == "filter" && c.Prio < conntrackPriority
	return !isIptables && seesIPv4 && c.Hook == "prerouting" && (translates || mayUntrack)
}

// readSibling reads a chain of the same table.
func (c *nftChain) readSibling(ctx context.Context, program, name string) (clauses []clause, err error) {
	objects, err := nftList(ctx, program, "chain", c.Family, c.Table, name)
	for _, object := range objects {
		if object.Rule != nil {
			next := nftClause(object.Rule.Expr)
			next.text = fmt.Sprintf("handle %d in `nft -a list chain %s %s %s`", object.Rule.Handle, c.Family, c.Table, name)
			clauses = append(clauses, next)
		}
	}
	return clauses, err
}

func nftList(ctx context.Context, program string, what ...string) ([]nftObject, error) {
	output, err := run(ctx, "", program, append([]string{"--json", "list"}, what...)...)
	if err != nil {
		return nil, err
	}
	var listing struct{ Nftables []nftObject }
	if err := json.Unmarshal([]byte(output), &listing); err != nil {
		return nil, fmt.Errorf("cannot read what %s lists: %w", program, err)
	}
	return listing.Nftables, nil
}

var nftVerdicts = map[string]verdict{
	"dnat": diverts, "redirect": diverts, "notrack": diverts, "accept": accepts, "drop": accepts,
	"return": returns, "jump": jumps, "goto": goesTo,
}

func nftClause(statements []map[string]json.RawMessage) (c clause) {
	for _, statement := range statements {
		for name, body := range statement {
			var details struct{ Target, Family string }
			_ = json.Unmarshal(body, &details) // Most statements have neither.
			if name == "match" {
				c.conditions = append(c.conditions, nftCondition(body))
			} else if v, decides := nftVerdicts[name]; decides && details.Family != "ip6" {
				c.verdict, c.chain = v, details.Target
			}
		}
	}
	return c
}

var nftFields = map[string]field{
	"iifname": inInterface, "iif": inInterface, "l4proto": protocol, "ip protocol": protocol,
	"ip saddr": sourceAddress, "ip daddr": destinationAddress,
	"tcp dport": destinationPort, "th dport": destinationPort, "state": connectionState,
}

func nftCondition(body json.RawMessage) condition {
	var match struct {
		Op   string
		Left struct {
			Meta, Ct struct{ Key string }
			Payload  struct{ Protocol, Field string }
		}
		Right any
	}
	if err := json.Unmarshal(body, &match); err != nil || !slices.Contains([]string{"==", "!=", "in"}, match.Op) {
		return condition{field: otherField, values: []string{""}}
	}
	left := match.Left
	f := nftFields[strings.TrimSpace(left.Meta.Key+left.Ct.Key+left.Payload.Protocol+" "+left.Payload.Field)]
	return condition{f, nftValues(f, match.Right), match.Op == "!="}
}

// nftValues respells the right side of a match.
func nftValues(f field, right any) (values []string) {
	compound, _ := right.(map[string]any)
	set, _ := compound["set"].([]any)
	if flags, isList := right.([]any); isList {
		set = flags
	}
	for _, member := range set {
		values = append(values, nftValues(f, member)...)
	}
	prefix, isPrefix := compound["prefix"].(map[string]any)
	ends, _ := compound["range"].([]any)
	switch {
	case len(values) > 0:
		return values
	case isPrefix:
		return []string{fmt.Sprintf("%v/%v", prefix["addr"], prefix["len"])}
	case len(ends) == 2 && f == destinationPort:
		return []string{fmt.Sprintf("%v:%v", ends[0], ends[1])}
	case len(ends) == 2:
		return []string{fmt.Sprintf("%v-%v", ends[0], ends[1])}
	}
	return []string{strings.Replace(fmt.Sprint(right), "*", "+", 1)}
}
