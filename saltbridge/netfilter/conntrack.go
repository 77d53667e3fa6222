package netfilter

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// What the netlink library lacks of linux/netfilter/nfnetlink_conntrack.h and nf_conntrack_tcp.h.
const (
	ctaNatDst          = 13
	ctaNatV4MinIP      = 1
	ctaNatProto        = 3
	ctaProtoNatPortMin = 1
	// tcpBeLiberal turns off the check of sequence numbers. A packet that fails it is not translated.
	tcpBeLiberal = 0x08
)

// tuple is one direction of a TCP connection.
type tuple struct{ from, to netip.AddrPort }

// entry is a TCP connection in the kernel's conntrack table.
type entry struct {
	original, reply tuple
	state           byte
	// timeout and zone are passed back as the kernel gave them.
	timeout, zone []byte
}

// openEntries lists the open connections that involve one of the addresses.
// It keeps no others, since a node can have a million.
func openEntries(addresses []netip.Addr) (entries []entry, err error) {
	ended := []byte{nl.TCP_CONNTRACK_LAST_ACK, nl.TCP_CONNTRACK_TIME_WAIT, nl.TCP_CONNTRACK_CLOSE}
	err = conntrackRequest(nl.IPCTNL_MSG_CT_GET, unix.NLM_F_DUMP).ExecuteIter(unix.NETLINK_NETFILTER, 0, func(message []byte) bool {
		mentions := func(address netip.Addr) bool { return bytes.Contains(message, address.AsSlice()) }
		if len(message) > nl.SizeofNfgenmsg && slices.ContainsFunc(addresses, mentions) {
			if e, isTCP := parseEntry(message[nl.SizeofNfgenmsg:]); isTCP && !slices.Contains(ended, e.state) {
				entries = append(entries, e)
			}
		}
		return true
	})
	// The table of a busy host always changes while it is read.
	if errors.Is(err, nl.ErrDumpInterrupted) {
		err = nil
	}
	return entries, err
}

func parseEntry(attributes []byte) (e entry, isTCP bool) {
	state := attribute(attributes, nl.CTA_PROTOINFO, nl.CTA_PROTOINFO_TCP, nl.CTA_PROTOINFO_TCP_STATE)
	if len(state) != 1 {
		return entry{}, false
	}
	return entry{
		original: parseTuple(attribute(attributes, nl.CTA_TUPLE_ORIG)),
		reply:    parseTuple(attribute(attributes, nl.CTA_TUPLE_REPLY)),
		state:    state[0],
		timeout:  attribute(attributes, nl.CTA_TIMEOUT),
		zone:     attribute(attributes, nl.CTA_ZONE),
	}, true
}

func parseTuple(attributes []byte) tuple {
	end := func(addressType, portType uint16) netip.AddrPort {
		address, _ := netip.AddrFromSlice(attribute(attributes, nl.CTA_TUPLE_IP, addressType))
		port := attribute(attributes, nl.CTA_TUPLE_PROTO, portType)
		if len(port) != 2 {
			return netip.AddrPort{}
		}
		return netip.AddrPortFrom(address, binary.BigEndian.Uint16(port))
	}
	return tuple{end(nl.CTA_IP_V4_SRC, nl.CTA_PROTO_SRC_PORT), end(nl.CTA_IP_V4_DST, nl.CTA_PROTO_DST_PORT)}
}

// attribute returns a copy of the value at a path of nested types, or nil.
func attribute(attributes []byte, path ...uint16) []byte {
	if len(path) == 0 {
		return bytes.Clone(attributes)
	}
	parsed, _ := nl.ParseRouteAttr(attributes)
	for _, a := range parsed {
		if a.Attr.Type&nl.NLA_TYPE_MASK == path[0] {
			return attribute(a.Value, path[1:]...)
		}
	}
	return nil
}

// remove forgets the connection. One that has just ended is no error.
func (e entry) remove() error {
	request := conntrackRequest(nl.IPCTNL_MSG_CT_DELETE, unix.NLM_F_ACK)
	request.AddData(e.original.attribute(nl.CTA_TUPLE_ORIG))
	return e.send(request, unix.ENOENT)
}

// recreate enters the connection as one that was redirected from its start. A
// packet that entered it first is no error: the caller looks again.
func (e entry) recreate(asked tuple, to netip.AddrPort) error {
	request := conntrackRequest(nl.IPCTNL_MSG_CT_NEW, unix.NLM_F_ACK|unix.NLM_F_CREATE|unix.NLM_F_EXCL)
	request.AddData(asked.attribute(nl.CTA_TUPLE_ORIG))
	request.AddData(tuple{asked.to, asked.from}.attribute(nl.CTA_TUPLE_REPLY))
	request.AddData(nl.NewRtAttr(nl.CTA_TIMEOUT, e.timeout))

	nat := nl.NewRtAttr(unix.NLA_F_NESTED|ctaNatDst, nil)
	nat.AddRtAttr(ctaNatV4MinIP, to.Addr().AsSlice())
	nat.AddRtAttr(unix.NLA_F_NESTED|ctaNatProto, nil).AddRtAttr(ctaProtoNatPortMin, nl.BEUint16Attr(to.Port()))
	request.AddData(nat)

	info := nl.NewRtAttr(unix.NLA_F_NESTED|nl.CTA_PROTOINFO, nil)
	tcp := info.AddRtAttr(unix.NLA_F_NESTED|nl.CTA_PROTOINFO_TCP, nil)
	tcp.AddRtAttr(nl.CTA_PROTOINFO_TCP_STATE, []byte{e.state})
	flagAndMask := []byte{tcpBeLiberal, tcpBeLiberal}
	tcp.AddRtAttr(nl.CTA_PROTOINFO_TCP_FLAGS_ORIGINAL, flagAndMask)
	tcp.AddRtAttr(nl.CTA_PROTOINFO_TCP_FLAGS_REPLY, flagAndMask)
	request.AddData(info)
	return e.send(request, unix.EEXIST)
}

func (e entry) send(request *nl.NetlinkRequest, harmless error) error {
	if e.zone != nil {
		request.AddData(nl.NewRtAttr(nl.CTA_ZONE, e.zone))
	}
	if _, err := request.Execute(unix.NETLINK_NETFILTER, 0); !errors.Is(err, harmless) {
		return err
	}
	return nil
}

func (t tuple) attribute(direction int) *nl.RtAttr {
	whole := nl.NewRtAttr(unix.NLA_F_NESTED|direction, nil)
	addresses := whole.AddRtAttr(unix.NLA_F_NESTED|nl.CTA_TUPLE_IP, nil)
	addresses.AddRtAttr(nl.CTA_IP_V4_SRC, t.from.Addr().AsSlice())
	addresses.AddRtAttr(nl.CTA_IP_V4_DST, t.to.Addr().AsSlice())
	ports := whole.AddRtAttr(unix.NLA_F_NESTED|nl.CTA_TUPLE_PROTO, nil)
	ports.AddRtAttr(nl.CTA_PROTO_NUM, []byte{unix.IPPROTO_TCP})
	ports.AddRtAttr(nl.CTA_PROTO_SRC_PORT, nl.BEUint16Attr(t.from.Port()))
	ports.AddRtAttr(nl.CTA_PROTO_DST_PORT, nl.BEUint16Attr(t.to.Port()))
	return whole
}

func conntrackRequest(operation, flags int) *nl.NetlinkRequest {
	request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_CTNETLINK<<8|operation, flags)
	request.AddData(&nl.Nfgenmsg{NfgenFamily: unix.AF_INET, Version: nl.NFNETLINK_V0})
	return request
}
