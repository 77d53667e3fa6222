// Package systemd reads, starts, stops and enables units through systemd's D-Bus API.
package systemd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/godbus/dbus/v5"
)

var (
	// ErrUnavailable says that systemd does not answer.
	ErrUnavailable = errors.New("cannot reach systemd")
	// ErrNoUnit says that a unit has no file.
	ErrNoUnit = errors.New("systemd has no such unit")
	// ErrUnusable says that a unit is masked, or that its file is faulty.
	ErrUnusable = errors.New("systemd cannot use the unit")
)

const (
	busName          = "org.freedesktop.systemd1"
	managerPath      = "/org/freedesktop/systemd1"
	busError         = "org.freedesktop.DBus.Error."
	managerInterface = busName + ".Manager"
)

// Manager is a connection to systemd, for one goroutine. It reconnects when
// the bus restarts or systemd executes itself anew.
type Manager struct {
	conn    *dbus.Conn
	signals chan *dbus.Signal
	// outcomes holds the results of the jobs that this Manager queued; the
	// result of a job that has not ended is empty.
	outcomes map[dbus.ObjectPath]string
}

// Connect uses the system bus, or systemd's own socket where there is no bus.
func Connect(ctx context.Context) (*Manager, error) {
	m := &Manager{outcomes: map[dbus.ObjectPath]string{}}
	if err := m.dial(ctx); err != nil {
		return nil, err
	}
	return m, nil
}

// Close ends the connection.
func (m *Manager) Close() { _ = m.conn.Close() }

func (m *Manager) dial(ctx context.Context) error {
	conn, err := dbus.SystemBusPrivate()
	onBus := err == nil
	if !onBus {
		if conn, err = dbus.Dial("unix:path=/run/systemd/private"); err != nil {
			return fmt.Errorf("%w: %w", ErrUnavailable, err)
		}
	}
	// The handshake takes no context, but ends when the connection does.
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	err = conn.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Getuid()))})
	if err == nil && onBus {
		err = conn.Hello()
	}
	if err == nil && onBus {
		err = conn.AddMatchSignal(dbus.WithMatchInterface(managerInterface), dbus.WithMatchMember("JobRemoved"))
	}
	if err != nil {
		_ = conn.Close()
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	m.conn, m.signals = conn, make(chan *dbus.Signal, 1024)
	conn.Signal(m.signals)
	return nil
}

func (m *Manager) callObject(ctx context.Context, path dbus.ObjectPath, method string, args ...any) *dbus.Call {
	if !m.conn.Connected() {
		if err := m.dial(ctx); err != nil {
			return &dbus.Call{Err: err}
		}
	}
	call := m.conn.Object(busName, path).CallWithContext(ctx, method, dbus.FlagNoAutoStart, args...)
	switch errorName(call.Err) {
	case busError + "ServiceUnknown", busError + "NameHasNoOwner", busError + "NoReply":
		call.Err = fmt.Errorf("%w: %w", ErrUnavailable, call.Err)
	case busError + "AccessDenied", busError + "InteractiveAuthorizationRequired":
		call.Err = fmt.Errorf("%w: %w", os.ErrPermission, call.Err)
	case "":
		if call.Err != nil && ctx.Err() == nil {
			call.Err = fmt.Errorf("%w: %w", ErrUnavailable, call.Err)
		}
	}
	return call
}

func (m *Manager) call(ctx context.Context, method string, args ...any) *dbus.Call {
	return m.callObject(ctx, managerPath, managerInterface+"."+method, args...)
}

// errorName is empty unless err is an answer from the other side.
func errorName(err error) string {
	var answer dbus.Error
	if errors.As(err, &answer) {
		return answer.Name
	}
	return ""
}
