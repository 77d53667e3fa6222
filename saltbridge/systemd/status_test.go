package systemd

import (
	"testing"
	"time"

	"github.com/godbus/dbus/v5"
)

func TestARunBeginsBeforeItsProgramCanPrint(t *testing.T) {
	// As seen on a busy host: the output was logged before the unit counted as started.
	const checked, printed, stamped = 1000, 1006, 1013
	status := statusOf(map[string]dbus.Variant{
		"ConditionTimestamp":    dbus.MakeVariant(uint64(checked)),
		"InactiveExitTimestamp": dbus.MakeVariant(uint64(stamped)),
	})
	if !status.began.Equal(time.UnixMicro(checked)) {
		t.Errorf("the run began at %d, and would lose what was printed at %d", status.began.UnixMicro(), printed)
	}
}
