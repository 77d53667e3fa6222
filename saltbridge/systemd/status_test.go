package systemd

import (
	"strings"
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
	if !status.Began.Equal(time.UnixMicro(checked)) {
		t.Errorf("the run began at %d, and would lose what was printed at %d", status.Began.UnixMicro(), printed)
	}
}

func TestUnitName(t *testing.T) {
	for name, want := range map[string]string{
		"kubelet": "kubelet.service", "a.b": "a.b.service", "a.timer": "a.timer", "getty@tty1": "getty@tty1.service",
		"": "", "a b": "", "../a": "", "a\n": "", "-a": "", "a@": "", "%n": "", strings.Repeat("a", 250): "",
	} {
		if got, err := UnitName(name); got != want || (err == nil) != (want != "") {
			t.Errorf("%q: got %q, %v", name, got, err)
		}
	}
}
