// Package netfilter keeps one tagged DNAT rule per redirect, through iptables,
// and cuts the connections that would pass it by.
package netfilter

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

const (
	chain     = "PREROUTING"
	tagPrefix = "saltbridge:"
	natTable  = "nat"
	rawTable  = "raw"
)

var (
	unsafeInID       = regexp.MustCompile(`[^A-Za-z0-9_.-]+`)
	interfacePattern = regexp.MustCompile(`^([A-Za-z0-9_][A-Za-z0-9_.-]*)?\+?$`)
)

// ID turns a label into a short word that is safe in a rule and in a unit's
// name. Different labels give different words, and an ID stays as it is.
func ID(label string) string {
	const longest = 64
	id := unsafeInID.ReplaceAllString(label, "_")
	if id == label && len(id) <= longest {
		return id
	}
	sum := sha256.Sum256([]byte(label))
	return fmt.Sprintf("%.*s-%x", longest-13, id, sum[:6])
}

// CheckInterface accepts a name, or the start of names followed by "+".
func CheckInterface(name string) error {
	if name == "" || len(name) > 15 || !interfacePattern.MatchString(name) {
		return fmt.Errorf("want an interface's name of up to 15 characters, or the start of one and +, got %q", name)
	}
	return nil
}

// Redirect sends TCP that arrives on Interface for Destination to another address.
type Redirect struct {
	ID          string
	Interface   string
	Destination netip.AddrPort
	To          netip.AddrPort
}

// spec is the rule exactly as iptables prints it after "-A PREROUTING".
func (r Redirect) spec() string {
	in := " -i " + r.Interface
	if r.Interface == "+" {
		in = ""
	}
	return fmt.Sprintf(`-d %s/32%s -p tcp -m tcp --dport %d -m comment --comment "%s" -j DNAT --to-destination %s`,
		r.Destination.Addr(), in, r.Destination.Port(), tagPrefix+r.ID, r.To)
}

// rule is one line of "iptables -S".
type rule struct {
	chain, spec string
	// id is empty for a rule that is not ours.
	id string
	// match and target are the words before and from "-j" or "-g", without comments.
	match, target []string
}

func parseRules(chain, listing string) (rules []rule) {
	for line := range strings.SplitSeq(listing, "\n") {
		if spec, ok := strings.CutPrefix(line, "-A "+chain+" "); ok {
			rules = append(rules, parseRule(chain, strings.TrimSpace(spec)))
		}
	}
	return rules
}

func parseRule(chain, spec string) rule {
	r := rule{chain: chain, spec: spec}
	for words := splitWords(spec); len(words) > 0; words = words[1:] {
		switch {
		case len(words) >= 4 && slices.Equal(words[:3], []string{"-m", "comment", "--comment"}):
			if id, ours := strings.CutPrefix(words[3], tagPrefix); ours && id == ID(id) {
				r.id = id
			}
			words = words[3:]
		case words[0] == "-j" || words[0] == "-g" || r.target != nil:
			r.target = append(r.target, words[0])
		default:
			r.match = append(r.match, words[0])
		}
	}
	return r
}

// splitWords undoes iptables' quoting: double quotes, and backslashes in them.
func splitWords(text string) (words []string) {
	var word []byte
	inWord, quoted := false, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			inWord, quoted = true, !quoted
		case c == '\\' && quoted && i+1 < len(text):
			i++
			word = append(word, text[i])
		case c != ' ' || quoted:
			inWord, word = true, append(word, c)
		case inWord:
			words, word, inWord = append(words, string(word)), nil, false
		}
	}
	if inWord {
		words = append(words, string(word))
	}
	return words
}

// redirect reads one of our rules back. What is missing in it matches no connection.
func (r rule) redirect() Redirect {
	words := slices.Concat(r.match, r.target)
	value := func(option string) string {
		if i := slices.Index(words, option); i >= 0 && i+1 < len(words) {
			return words[i+1]
		}
		return ""
	}
	destination, _ := netip.ParseAddrPort(strings.TrimSuffix(value("-d"), "/32") + ":" + value("--dport"))
	to, _ := netip.ParseAddrPort(value("--to-destination"))
	return Redirect{ID: r.id, Interface: cmp.Or(value("-i"), "+"), Destination: destination, To: to}
}

func (r rule) same(other rule) bool {
	return r.id == other.id && slices.Equal(r.match, other.match) && slices.Equal(r.target, other.target)
}
