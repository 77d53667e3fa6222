package wire

import (
	"errors"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"saltbridge/saltbridge/op"
)

// callAfterHangUps calls a daemon that drops its first connections.
func callAfterHangUps(t *testing.T, hangUps int) error {
	t.Helper()
	path := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", path)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		for accepted := 0; ; accepted++ {
			socket, err := listener.Accept()
			if err != nil {
				return
			}
			if accepted >= hangUps {
				answerOnce(socket)
			}
			_ = socket.Close()
		}
	}()
	return Call(t.Context(), path, Request{ID: "a", Fun: "ping"}, func(op.Progress) {}, func(Result) error { return nil })
}

func answerOnce(socket net.Conn) {
	conn, err := Accept(socket)
	if err == nil {
		_, err = conn.Receive()
	}
	if err == nil {
		_ = conn.Send(Result{V: Version, ID: "a"})
	}
}

func TestAHangUpIsRetried(t *testing.T) {
	if err := callAfterHangUps(t, 1); err != nil {
		t.Error(err)
	}
	if err := callAfterHangUps(t, mostHangUps); !errors.Is(err, errHungUp) || strings.Contains(err.Error(), "start it") {
		t.Errorf("got %v", err)
	}
}
