package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"github.com/coreos/go-systemd/v22/activation"
	"golang.org/x/sys/unix"

	"saltbridge/saltbridge/filelock"
)

// longestSocketPath is the size of sun_path, less its terminator.
const longestSocketPath = len(unix.RawSockaddrUnix{}.Path) - 1

// Listen returns the socket that systemd passed, or else makes one at path.
func Listen(path string) (*net.UnixListener, error) {
	passed, err := activation.Listeners()
	if err != nil {
		return nil, fmt.Errorf("cannot take the socket from systemd: %w", err)
	}
	if len(passed) > 0 {
		listener, ok := passed[0].(*net.UnixListener)
		if !ok || len(passed) > 1 {
			return nil, errors.New("systemd must pass exactly one Unix stream socket")
		}
		return listener, nil
	}
	listener, err := bind(path)
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %s: %w", path, err)
	}
	return listener, nil
}

func bind(path string) (*net.UnixListener, error) {
	if len(path) > longestSocketPath {
		return nil, fmt.Errorf("the path has %d bytes, and Linux allows a socket %d", len(path), longestSocketPath)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	// Two daemons that start together must not both take the socket for stale.
	dir, err := filelock.Whole(context.Background(), filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	if err := removeStale(path); err != nil {
		return nil, err
	}
	// The mode is set before the name exists, so there is no moment without it.
	private := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		controlErr := raw.Control(func(fd uintptr) { err = unix.Fchmod(int(fd), 0o600) })
		return errors.Join(controlErr, err)
	}}
	listener, err := private.Listen(context.Background(), "unix", path)
	if err != nil {
		return nil, err
	}
	return listener.(*net.UnixListener), nil
}

func removeStale(path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return errors.New("something that is not a socket is in the way")
	}
	conn, err := net.Dial("unix", path)
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return os.Remove(path)
	case err == nil:
		_ = conn.Close()
	case !errors.Is(err, syscall.EAGAIN): // a full backlog is a sign of life too
		return err
	}
	return errors.New("another daemon is already listening there; stop it, or give this one another socket")
}

// checkPeer admits root and the daemon's own user. The socket's mode says the
// same, but that can be changed.
func checkPeer(conn *net.UnixConn) (pid int, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var peer *unix.Ucred
	controlErr := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err := errors.Join(controlErr, err); err != nil {
		return 0, fmt.Errorf("cannot identify the peer: %w", err)
	}
	if peer.Uid != 0 && int(peer.Uid) != os.Geteuid() {
		return 0, fmt.Errorf("uid %d (pid %d) is neither root nor the daemon's user", peer.Uid, peer.Pid)
	}
	return int(peer.Pid), nil
}
