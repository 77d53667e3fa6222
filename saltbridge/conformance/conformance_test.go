package conformance

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const (
	passingLog = "Ran 5 of 900 Specs in 12.345 seconds\nSUCCESS! -- 5 Passed | 0 Failed | 0 Pending | 895 Skipped\nTest Suite Passed\n"
	ginkgo1Log = "Summarizing 2 Failures:\r\n\r\n\x1b[91m\x1b[1m[Fail] \x1b[0m\x1b[90m[sig-network] DNS \x1b[0m[It] resolves \x1b[0m\r\ndns.go:1\r\n" +
		"[Panic!] [sig-apps] Job [It] ends\r\nRan 3 of 9 Specs in 1 seconds\r\n" +
		"\x1b[1mFAIL!\x1b[0m -- \x1b[32m1 Passed\x1b[0m | 2 Failed | 1 Flaked | 0 Pending | 6 Skipped --- FAIL: TestE2E\r\nTest Suite Failed"
	ginkgo2Log = "[FAIL] chatter\nSummarizing 1 Failure:\n  [TIMEDOUT] [sig-node] Pods [It] start\n  pods.go:1\nRan 1 of 2 Specs in 1 seconds\n" +
		"FAIL! - Suite Timeout Elapsed -- 0 Passed | 1 Failed | 2 Repeated | 1 Pending | 0 Skipped\nTest Suite Failed\n"
)

func TestReadLog(t *testing.T) {
	for log, want := range map[string]Report{
		passingLog: {Verdict: Passed, Ran: 5, Total: 900, Passed: 5, Skipped: 895, FailedSpecs: []string{}},
		ginkgo1Log: {Verdict: Failed, Ran: 3, Total: 9, Passed: 1, Failed: 2, Flaked: 1, Skipped: 6,
			FailedSpecs: []string{"[sig-network] DNS resolves", "[sig-apps] Job ends"}},
		ginkgo2Log: {Verdict: Failed, Ran: 1, Total: 2, Failed: 1, Pending: 1, FailedSpecs: []string{"[sig-node] Pods start"}},
	} {
		got, err := readLog(strings.NewReader(log))
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%q: %v\n%s", log, err, diff)
		}
	}
}

func TestFault(t *testing.T) {
	for _, c := range []struct {
		log  string
		code int
		want string
	}{
		{passingLog, 0, ""},
		{strings.Repeat("x", 1<<20) + "\n" + passingLog, 0, ""},
		{passingLog, 1, "exited with code 1"},
		{ginkgo1Log, 0, "2 of 3 specs failed"},
		{ginkgo2Log + passingLog, 0, "failed"},
		{"Ran 0 of 9 Specs in 0 seconds\nSUCCESS! -- 0 Passed | 0 Failed\nTest Suite Passed\n", 0, "ran no spec"},
		{"Ran 0 of 9 Specs in 0 seconds\nFAIL! -- A BeforeSuite node failed so all tests were skipped.\n", 1, "outside its specs"},
		{strings.TrimSuffix(passingLog, "Test Suite Passed\n"), 0, "no verdict"},
		{"Ran 1 of 1 Spec in 0 seconds\nexpected Test Suite Passed\n", 0, "no verdict"},
		{"Ran 1 of 1 Spec in 0 seconds\n" + strings.Repeat("x", longestLine) + "Test Suite Passed\n", 0, "no verdict"},
	} {
		report, err := readLog(strings.NewReader(c.log))
		if got := report.Fault(c.code); err != nil || !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%.200q with code %d gave %q, %v; want %q", c.log, c.code, got, err, c.want)
		}
	}
}

func TestGatherPrefersJUnitAndWritesThroughNoLink(t *testing.T) {
	outside, dir := t.TempDir(), t.TempDir()
	stdout, victim := filepath.Join(outside, "stdout"), filepath.Join(outside, "victim")
	cutShort := `<testsuite><testcase name="ok"/><testcase name="[It] a &amp; b"><failure/></testcase><testcase na`
	for _, err := range []error{
		os.WriteFile(stdout, []byte(ginkgo2Log), 0o600),
		os.WriteFile(filepath.Join(dir, "junit_01.xml"), []byte(cutShort), 0o600),
		os.Symlink(victim, filepath.Join(dir, logName)),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	report, err := Gather(dir, stdout, os.DevNull)
	if err != nil || !slices.Equal(report.FailedSpecs, []string{"a & b"}) {
		t.Errorf("got %+v, %v", report, err)
	}
	if saved, _ := os.ReadFile(filepath.Join(dir, logName)); string(saved) != ginkgo2Log {
		t.Errorf("the saved log is %q", saved)
	}
	if _, err := os.Stat(victim); err == nil {
		t.Error("the log was written through the link")
	}
}

func TestImage(t *testing.T) {
	for _, c := range [][3]string{
		{Upstream, "v1.34.3", Upstream + ":v1.34.3"},
		{Upstream, "v1.29.3-eks-adc7111", Upstream + ":v1.29.3"},
		{"docker://" + Upstream, "v1.11.3-4", Upstream + ":v1.11.3"},
		{Upstream, "v1.35.0-rc.1", Upstream + ":v1.35.0-rc.1"},
		{"example.com/suite/", "v1.11.3-4", "example.com/suite:v1.11.3-4"},
		{"example.com/suite", "v1.11.3-4+0a1b2c", "example.com/suite:v1.11.3-4"},
		{"example.com/suite", "v1.30.2+k3s1", "example.com/suite:v1.30.2"},
		{"example.com/suite", "main", ""},
	} {
		if got, err := Image(c[0], c[1]); got != c[2] || (err != nil) != (c[2] == "") {
			t.Errorf("Image(%q, %q) = %q, %v; want %q", c[0], c[1], got, err, c[2])
		}
	}
}

func FuzzReadLog(f *testing.F) {
	for _, seed := range []string{passingLog, ginkgo1Log, ginkgo2Log} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, log string) {
		report, err := readLog(strings.NewReader(log))
		if err != nil {
			t.Fatal(err)
		}
		if report.Fault(0) == "" && (report.Failed > 0 || !strings.Contains(colour.ReplaceAllString(log, ""), "Test Suite Passed")) {
			t.Fatalf("%q passes as %+v", log, report)
		}
	})
}

func TestIsDryRun(t *testing.T) {
	for _, c := range []struct {
		variable, value string
		want            bool
	}{
		{"E2E_DRYRUN", "false", true},
		{"E2E_EXTRA_GINKGO_ARGS", "-v --dry-run", true},
		{"E2E_EXTRA_GINKGO_ARGS", "-dryRun=true", true},
		{"E2E_EXTRA_ARGS", "--ginkgo.dry-run", true},
		{"E2E_EXTRA_ARGS", "--ginkgo.dry-run=false", false},
		{"E2E_FOCUS", "server-side --dry-run", false},
	} {
		if got := IsDryRun(map[string]string{c.variable: c.value}); got != c.want {
			t.Errorf("%s=%s: got %v", c.variable, c.value, got)
		}
	}
}
