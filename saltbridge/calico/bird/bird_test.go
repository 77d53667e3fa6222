package bird

import (
	"context"
	"io"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

const greeting = "0001 BIRD v0.3.3+birdv1.6.8 ready.\n"

const session = greeting + `2002-name     proto    table    state  since       info
1002-kernel1  Kernel   master   up     08:14:58
 Mesh_192_0_2_11 BGP      master   up     08:15:00    Established
+0023 an asynchronous message
 Node_2001_db8__1_port_178 BGP      ---   up     2025-01-02 08:15:00  Established
 Global_198_51_100_1 BGP      master   start  2025-01-02  Active        Socket: Connection refused
 Mesh_192_0_2_12 BGP      master   wait   08:15:00    Established   
 upstream BGP      master   start  08:15:00    Idle          Error: was Established
 Local_Workload_203_0_113_9 BGP master down 08:15:00
 
0000 
`

func TestSessionsAreRead(t *testing.T) {
	want := Status{Version: "v0.3.3+birdv1.6.8", Peers: []Peer{
		{"Mesh_192_0_2_11", "node-to-node mesh", "192.0.2.11", 0, "up", "08:15:00", "Established", true},
		{"Node_2001_db8__1_port_178", "node specific", "2001:db8::1", 178, "up", "2025-01-02 08:15:00", "Established", true},
		{"Global_198_51_100_1", "global", "198.51.100.1", 0, "start", "2025-01-02", "Active Socket: Connection refused", false},
		// In a graceful restart, the session is there and sends no routes yet.
		{"Mesh_192_0_2_12", "node-to-node mesh", "192.0.2.12", 0, "wait", "08:15:00", "Established", false},
		{"upstream", "", "", 0, "start", "08:15:00", "Idle Error: was Established", false},
		{"Local_Workload_203_0_113_9", LocalWorkload, "203.0.113.9", 0, "down", "08:15:00", "", false},
	}}
	got, err := converse(strings.NewReader(session), io.Discard)
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("error %v, difference:\n%s", err, diff)
	}
}

func TestAReplyCutAnywhereIsAnError(t *testing.T) {
	for length := range len(session) - len(" \n") {
		if _, err := converse(strings.NewReader(session[:length]), io.Discard); err == nil {
			t.Fatalf("no error for %q", session[:length])
		}
	}
}

func TestBadRepliesAreNamed(t *testing.T) {
	for reply, want := range map[string]string{
		"HTTP/1.1 400 Bad Request\n":                      "unexpected line",
		greeting + "9001 syntax error\n":                  "9001 syntax error",
		greeting + "1002-Mesh_192_0_2_1 BGP\n0000\n":      "incomplete row",
		greeting + " continues nothing\n0000\n":           "unexpected line",
		greeting + "1002-" + strings.Repeat("x", 1<<20):   "too long",
		greeting + strings.Repeat("+noise\n", maxReply/4): "incomplete",
	} {
		if _, err := converse(strings.NewReader(reply), io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %q", reply, err, want)
		}
	}
}

func TestASilentBIRDIsGivenUp(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := Query(ctx, socket); err == nil || !strings.Contains(err.Error(), "timeout") {
		t.Errorf("got %v, want a timeout", err)
	}
}

func FuzzReply(f *testing.F) {
	f.Add(session)
	f.Add(greeting + "8003 No protocols match\n")
	f.Fuzz(func(t *testing.T, reply string) {
		status, err := converse(strings.NewReader(reply), io.Discard)
		if err == nil && !strings.Contains(reply, "\n0000") {
			t.Error("a reply without an end was accepted")
		}
		for _, peer := range status.Peers {
			if peer.Established && (peer.State != "up" || !strings.HasPrefix(peer.Info, "Established")) {
				t.Errorf("%+v counts as established", peer)
			}
		}
	})
}
