package systemd

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"saltbridge/saltbridge/durable"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestACrashAroundALaunchNeitherLosesNorRepeatsIt(t *testing.T) {
	ledger, file := Ledger{Dir: t.TempDir()}, filepath.Join(t.TempDir(), "settings")
	first, second := Status{Unit: "a.service", Invocation: "1"}, Status{Unit: "a.service", Invocation: "2"}
	inspect := func(s Status, changed int) *Inspection {
		t.Helper()
		in, err := ledger.Inspect(s, []string{file})
		must(t, err)
		if len(in.Changed) != changed {
			t.Fatalf("run %s: changed files are %v", s.Invocation, in.Changed)
		}
		return in
	}
	must(t, inspect(first, 0).Settle(first, "seen"))
	must(t, os.WriteFile(file, nil, 0o600))
	in := inspect(first, 1)
	if in.Proof(first) != "seen" || in.Proof(second) != "" {
		t.Error("a proof must hold for its own run alone")
	}
	must(t, in.BeforeLaunch(first))
	inspect(first, 1)
	inspect(second, 0)
}

func TestANewerLedgerIsRefused(t *testing.T) {
	ledger := Ledger{Dir: t.TempDir()}
	must(t, os.WriteFile(ledger.path("a.service"), []byte(`{"format": 2}`), 0o600))
	if _, err := ledger.Inspect(Status{Unit: "a.service"}, nil); !errors.Is(err, durable.ErrNewerFormat) {
		t.Errorf("got %v", err)
	}
}
