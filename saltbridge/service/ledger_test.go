package service

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"saltbridge/saltbridge/durable"
	"saltbridge/saltbridge/systemd"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestACrashAroundALaunchNeitherLosesNorRepeatsIt(t *testing.T) {
	ledger, file := Ledger{Dir: t.TempDir()}, filepath.Join(t.TempDir(), "settings")
	first, second := systemd.Status{Unit: "a.service", Invocation: "1"}, systemd.Status{Unit: "a.service", Invocation: "2"}
	inspect := func(s systemd.Status, changed int) *Inspection {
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

func TestADamagedEntryIsReportedOnce(t *testing.T) {
	ledger, run := Ledger{Dir: t.TempDir()}, systemd.Status{Unit: "a.service", Invocation: "1"}
	for _, damage := range []string{"", `{"format":1,"invoc`, "\x00\x00", "{}", `{"format":1,"files":[]}`} {
		must(t, os.WriteFile(ledger.path(run.Unit), []byte(damage), 0o600))
		for _, warnings := range []int{1, 0} {
			in, err := ledger.Inspect(run, []string{os.DevNull})
			must(t, err)
			if len(in.Warnings) != warnings || len(in.Changed) > 0 {
				t.Errorf("%q: warnings %q, changed %q", damage, in.Warnings, in.Changed)
			}
			must(t, in.Settle(run, ""))
		}
	}
}

func TestOptionalFilesCountFromWhenTheyAreFirstSeen(t *testing.T) {
	ledger, run := Ledger{Dir: t.TempDir()}, systemd.Status{Unit: "a.service", Invocation: "1"}
	file := filepath.Join(t.TempDir(), "settings")
	// An entry without optional files, which still lists one that has gone since.
	entry := `{"format":1,"invocation":"1","files":{"` + file + `":"sha256:00"}}`
	must(t, os.WriteFile(ledger.path(run.Unit), []byte(entry), 0o600))
	for _, changed := range []int{0, 1} {
		in, err := ledger.Inspect(run, nil)
		must(t, err)
		must(t, in.AddOptional([]string{file}))
		if len(in.Changed) != changed {
			t.Fatalf("changed files are %q", in.Changed)
		}
		must(t, in.Settle(run, ""))
		must(t, os.WriteFile(file, nil, 0o600))
	}
}

func TestANewerLedgerIsRefused(t *testing.T) {
	ledger := Ledger{Dir: t.TempDir()}
	must(t, os.WriteFile(ledger.path("a.service"), []byte(`{"format": 2}`), 0o600))
	if _, err := ledger.Inspect(systemd.Status{Unit: "a.service"}, nil); !errors.Is(err, durable.ErrNewerFormat) {
		t.Errorf("got %v", err)
	}
}
