package systemd

import (
	"context"

	"github.com/godbus/dbus/v5"
)

// MoveToScope puts a running process in a transient unit of its own, so that it
// is not killed with the unit that started it. The unit ends with the process.
func MoveToScope(ctx context.Context, unit, description string, pid int) error {
	manager, err := Connect(ctx)
	if err != nil {
		return err
	}
	defer manager.Close()
	type property struct {
		Name  string
		Value dbus.Variant
	}
	type auxiliaryUnit struct {
		Name       string
		Properties []property
	}
	properties := []property{
		{"Description", dbus.MakeVariant(description)},
		{"PIDs", dbus.MakeVariant([]uint32{uint32(pid)})},
		// A process that ended before it was moved must leave no failed unit.
		{"CollectMode", dbus.MakeVariant("inactive-or-failed")},
	}
	return manager.call(ctx, "StartTransientUnit", unit, "fail", properties, []auxiliaryUnit{}).Err
}
