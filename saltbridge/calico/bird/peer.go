package bird

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// Peer is one BGP session.
type Peer struct {
	Name string `json:"name"`
	// Type, Address and Port are known from the names that Calico gives.
	Type    string `json:"type,omitempty"`
	Address string `json:"address,omitempty"`
	Port    uint16 `json:"port,omitempty"`
	State   string `json:"state"`
	Since   string `json:"since"`
	// Info is the session's state, then the last error, if any.
	Info        string `json:"info"`
	Established bool   `json:"established"`
}

// LocalWorkload is the Type of a peer that is a pod or VM on this node.
const LocalWorkload = "local workload"

var peerTypes = map[string]string{
	"Mesh_":           "node-to-node mesh",
	"Node_":           "node specific",
	"Global_":         "global",
	"Local_Workload_": LocalWorkload,
}

// parsePeers keeps the BGP rows of "show protocols", whose columns are name,
// protocol, table, state, since and info.
func parsePeers(lines []line) ([]Peer, error) {
	peers := []Peer{}
	for _, row := range lines {
		fields := strings.Fields(row.text)
		if row.code != codeProtocol || len(fields) == 0 {
			continue
		}
		if len(fields) < 5 {
			return nil, fmt.Errorf("the reply has the incomplete row %.200q", row.text)
		}
		if fields[1] == "BGP" {
			peers = append(peers, parsePeer(fields))
		}
	}
	return peers, nil
}

func parsePeer(fields []string) Peer {
	// "since" is a time, a date or both, by its age and BIRD's timeformat.
	info := fields[5:]
	for len(info) > 0 && info[0][0] >= '0' && info[0][0] <= '9' {
		info = info[1:]
	}
	peer := Peer{
		Name:        fields[0],
		State:       fields[3],
		Since:       strings.Join(fields[4:len(fields)-len(info)], " "),
		Info:        strings.Join(info, " "),
		Established: fields[3] == "up" && slices.Index(info, "Established") == 0,
	}
	for prefix, peerType := range peerTypes {
		if rest, ok := strings.CutPrefix(peer.Name, prefix); ok {
			peer.Type = peerType
			peer.Address, peer.Port = parseAddress(rest)
		}
	}
	return peer
}

// parseAddress reads "192_0_2_1", "2001_db8__1" and either with "_port_178".
func parseAddress(name string) (address string, port uint16) {
	name, digits, _ := strings.Cut(name, "_port_")
	if number, err := strconv.ParseUint(digits, 10, 16); err == nil {
		port = uint16(number)
	}
	for _, separator := range []string{".", ":"} {
		if parsed, err := netip.ParseAddr(strings.ReplaceAll(name, "_", separator)); err == nil {
			return parsed.String(), port
		}
	}
	return "", port
}
