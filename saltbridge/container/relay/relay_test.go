package relay

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"saltbridge/saltbridge/run"
)

func TestTheRelayStartsBeforeThePackagesThatNeedTheNetwork(t *testing.T) {
	listed, err := exec.Command("go", "list", "-deps", ".").Output()
	if err != nil {
		t.Fatal(err)
	}
	for dependency := range strings.FieldsSeq(string(listed)) {
		if dependency == "net" || strings.HasPrefix(dependency, "net/") {
			t.Errorf("it depends on %s; see init", dependency)
		}
	}
}

// startOnPipes returns a relay's directory, and the container's ends of its output.
func startOnPipes(t *testing.T) (dir Dir, stdout, stderr *os.File) {
	t.Helper()
	var streams Streams
	var outErr, errErr error
	streams.Stdout, stdout, outErr = os.Pipe()
	streams.Stderr, stderr, errErr = os.Pipe()
	if outErr != nil || errErr != nil {
		t.Fatal(outErr, errErr)
	}
	t.Cleanup(Streams{Stdout: stdout, Stderr: stderr}.Close)
	dir = Dir(t.TempDir())
	if _, err := dir.Start(streams, Order{Secrets: run.Secrets{Environment: map[string]string{"A": "hunter2"}}}); err != nil {
		t.Fatal(err)
	}
	return dir, stdout, stderr
}

func TestARelayThatIsStoppedDoesNotClaimTheEnd(t *testing.T) {
	dir, _, _ := startOnPipes(t)
	if !dir.Running() {
		t.Error("it is not running")
	}
	if err := dir.Stop(t.Context()); err != nil {
		t.Fatal(err)
	}
	if report, err := dir.Report(); err != nil || !report.Ended.IsZero() || dir.Running() {
		t.Errorf("got %+v, %v", report, err)
	}
}

func TestALogThatAPowerCutHasShortenedIsNotWhole(t *testing.T) {
	dir, stdout, stderr := startOnPipes(t)
	if _, err := stdout.WriteString("is hunter2"); err != nil {
		t.Fatal(err)
	}
	Streams{Stdout: stdout, Stderr: stderr}.Close()
	if err := dir.Await(t.Context()); err != nil {
		t.Fatal(err)
	}
	saved, _ := os.ReadFile(dir.Stdout())
	if report, err := dir.Report(); err != nil || report.Ended.IsZero() || string(saved) != "is "+run.Placeholder {
		t.Errorf("got %+v, %v, and saved %q", report, err, saved)
	}
	if err := os.Truncate(dir.Stdout(), 0); err != nil {
		t.Fatal(err)
	}
	if report, err := dir.Report(); err != nil || !report.Ended.IsZero() {
		t.Errorf("got %+v, %v", report, err)
	}
}
