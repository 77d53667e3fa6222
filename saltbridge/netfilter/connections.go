package netfilter

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// cutRounds allows for a sender that enters its connection again while it is being cut.
const cutRounds = 20

// connections finds the open connections that do not go where the rules send
// new ones. The nat table sees only a connection's first packet.
type connections struct {
	// wanted is nil for a removal.
	wanted *Redirect
	// former lists the rules that are replaced or removed.
	former []Redirect
}

// connection is one to cut.
type connection struct {
	entry
	// asked is the connection as its client sees it.
	asked tuple
	// redirect says that the wanted rule covers it.
	redirect bool
}

func (c connections) misrouted() (found []connection, err error) {
	var destinations []netip.Addr
	for _, r := range c.former {
		destinations = append(destinations, r.Destination.Addr())
	}
	if c.wanted != nil {
		destinations = append(destinations, c.wanted.Destination.Addr())
	}
	if len(destinations) == 0 {
		return nil, nil
	}
	entries, err := openEntries(destinations)
	if err != nil {
		return nil, fmt.Errorf("cannot list the open connections: %w", err)
	}
	for _, e := range entries {
		// A connection that the kernel picked up midway may have the server as its origin.
		if s, isMisrouted := c.judge(e, e.original, e.reply.from); isMisrouted {
			found = append(found, s)
		} else if s, isMisrouted := c.judge(e, e.reply, e.original.from); isMisrouted {
			found = append(found, s)
		}
	}
	return found, nil
}

func (c connections) judge(e entry, asked tuple, server netip.AddrPort) (connection, bool) {
	covers := func(r Redirect) bool {
		if asked.to != r.Destination {
			return false
		}
		// The host's own connections, such as the proxy's, arrive on no interface.
		name := interfaceTowards(asked.from.Addr())
		return name != "" && includesInterface(r.Interface, name)
	}
	if c.wanted != nil && covers(*c.wanted) {
		return connection{e, asked, true}, server != c.wanted.To
	}
	return connection{e, asked, false}, slices.ContainsFunc(c.former, func(r Redirect) bool { return server == r.To && covers(r) })
}

// cut sends each misrouted connection's next packet where a new connection would go, and that
// end resets it. To only forget a connection would not do: if the server spoke
// first, the kernel would enter it again, the other way round and past the rule.
func (c connections) cut(ctx context.Context) error {
	for range cutRounds {
		found, err := c.misrouted()
		if err != nil || len(found) == 0 {
			return err
		}
		for _, s := range found {
			if err = errors.Join(ctx.Err(), s.remove()); err == nil && s.redirect {
				err = s.recreate(s.asked, c.wanted.To)
			}
			if err != nil {
				return fmt.Errorf("cannot cut the connection from %s to %s: %w", s.asked.from, s.asked.to, err)
			}
		}
	}
	return errors.New("cannot cut the connections that pass the rule by, since new ones keep coming; " +
		"look for another rule that takes them")
}

// interfaceTowards is where packets from an address arrive, going by the route
// back. It is empty for the host's own addresses, and for those without a route.
func interfaceTowards(address netip.Addr) string {
	routes, err := netlink.RouteGet(address.AsSlice())
	if err != nil || len(routes) == 0 || routes[0].Type == unix.RTN_LOCAL {
		return ""
	}
	link, err := netlink.LinkByIndex(routes[0].LinkIndex)
	if err != nil {
		return ""
	}
	return link.Attrs().Name
}

func isLocal(address netip.Addr) bool {
	routes, err := netlink.RouteGet(address.AsSlice())
	return err == nil && len(routes) > 0 && routes[0].Type == unix.RTN_LOCAL
}
