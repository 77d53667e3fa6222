// Package bird reads BGP sessions from BIRD's control socket.
package bird

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"time"
)

// Status is what one BIRD process says.
type Status struct {
	Version string `json:"version"`
	Peers   []Peer `json:"peers"`
}

// Query asks the BIRD that listens on socket.
func Query(ctx context.Context, socket string) (Status, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return Status{}, fmt.Errorf("cannot reach BIRD: %w", err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	status, err := converse(conn, conn)
	if err != nil {
		return Status{}, fmt.Errorf("cannot query BIRD at %s: %w", socket, err)
	}
	return status, nil
}

func converse(from io.Reader, to io.Writer) (Status, error) {
	input := newScanner(from)
	greeting, err := readReply(input, codeGreeting)
	if err != nil {
		return Status{}, err
	}
	if _, err := io.WriteString(to, "show protocols\n"); err != nil {
		return Status{}, err
	}
	rows, err := readReply(input, codeDone)
	if err != nil {
		return Status{}, err
	}
	peers, err := parsePeers(rows)
	version := strings.TrimSuffix(strings.TrimPrefix(greeting[0].text, "BIRD "), " ready.")
	return Status{Version: version, Peers: peers}, err
}
