package netfilter

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"saltbridge/saltbridge/scalar"
	"saltbridge/saltbridge/wait"
)

// ErrNoAddress says that the host has no fitting address, or none yet.
var ErrNoAddress = errors.New("cannot find the host's address")

// containerInterfaces are what runtimes and network plugins make.
var containerInterfaces = []string{
	"br-+", "cali+", "cbr+", "cilium+", "cni+", "docker+", "flannel+", "kube-+", "lxc+", "nodelocaldns",
	"tunl+", "veth+", "virbr+", "vxlan.calico", "weave", "wireguard.cali",
}

// addressInterval is how often AwaitHostAddress looks.
const addressInterval = 100 * time.Millisecond

// ParseAddress reads one IPv4 address, with or without "/32".
func ParseAddress(text string) (netip.Addr, error) {
	address, err := netip.ParseAddr(strings.TrimSuffix(scalar.Trim(text), "/32"))
	if err != nil || !address.Is4() || address.IsUnspecified() {
		return netip.Addr{}, fmt.Errorf("want one IPv4 address, got %q", text)
	}
	return address, nil
}

// AwaitHostAddress is HostAddress for a host whose network may be coming up.
func AwaitHostAddress(ctx context.Context, name, podInterface string) (netip.Addr, error) {
	var address netip.Addr
	isMissing := func(err error) bool { return errors.Is(err, ErrNoAddress) }
	err := wait.Every(addressInterval).Retry(ctx, isMissing, func() (err error) {
		address, err = HostAddress(name, podInterface)
		return err
	})
	return address, err
}

type link struct {
	name    string
	address netip.Addr
}

// HostAddress returns the first IPv4 address of the named interface. Without a
// name it takes that of the default route, or else the only one that is not
// for containers, as those that match podInterface are. It sends no packet.
func HostAddress(name, podInterface string) (netip.Addr, error) {
	links, err := addressedLinks()
	if err != nil {
		return netip.Addr{}, fmt.Errorf("cannot list the interfaces: %w", err)
	}
	routes, err := os.ReadFile("/proc/net/route")
	if err != nil {
		return netip.Addr{}, fmt.Errorf("cannot read the routes: %w", err)
	}
	if name == "" {
		name = defaultInterface(string(routes))
	}
	return chooseAddress(links, name, podInterface)
}

func chooseAddress(links []link, name, podInterface string) (netip.Addr, error) {
	var names []string
	var address netip.Addr
	for _, l := range links {
		matches := func(pattern string) bool {
			prefix, wild := strings.CutSuffix(pattern, "+")
			return l.name == pattern || wild && prefix != "" && strings.HasPrefix(l.name, prefix)
		}
		if l.name == name || name == "" && !matches(podInterface) && !slices.ContainsFunc(containerInterfaces, matches) {
			names, address = append(names, l.name), l.address
		}
	}
	switch {
	case len(names) == 1:
		return address, nil
	case name != "":
		return netip.Addr{}, fmt.Errorf("%w: %s is not up, or has no IPv4 address", ErrNoAddress, name)
	case len(names) == 0:
		return netip.Addr{}, fmt.Errorf("%w: no interface has one", ErrNoAddress)
	}
	return netip.Addr{}, fmt.Errorf("%w: there is no default route to choose among %s; name one as to_interface",
		ErrNoAddress, strings.Join(names, ", "))
}

func addressedLinks() (links []link, err error) {
	interfaces, err := net.Interfaces()
	for _, iface := range interfaces {
		if iface.Flags&net.FlagUp == 0 || iface.Flags&net.FlagLoopback != 0 {
			continue
		}
		addresses, err := iface.Addrs()
		if err != nil {
			return nil, err
		}
		for _, address := range addresses {
			prefix, err := netip.ParsePrefix(address.String())
			if err == nil && prefix.Addr().Is4() && prefix.Addr().IsGlobalUnicast() {
				links = append(links, link{iface.Name, prefix.Addr()})
				break
			}
		}
	}
	return links, err
}

// defaultInterface reads /proc/net/route for the default route of least metric.
func defaultInterface(routes string) (name string) {
	const interfaceColumn, metricColumn, maskColumn = 0, 6, 7
	var least uint64
	for line := range strings.Lines(routes) {
		columns := strings.Fields(line)
		if len(columns) <= maskColumn || columns[maskColumn] != "00000000" || columns[interfaceColumn] == "*" {
			continue
		}
		if metric, err := strconv.ParseUint(columns[metricColumn], 10, 32); err == nil && (name == "" || metric < least) {
			name, least = columns[interfaceColumn], metric
		}
	}
	return name
}
