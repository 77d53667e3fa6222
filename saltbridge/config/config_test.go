package config

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestAFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	const plain = "socket: /run/s.sock\nstate_dir: /state\nmax_jobs: 8\nlog_level: warn\n"
	want, err := Parse(plain)
	if err != nil || want.Socket != "/run/s.sock" || want.MaxJobs != 8 || want.ContainerdNamespace != "k8s.io" {
		t.Fatalf("got %+v, %v", want, err)
	}
	for _, text := range []string{
		"\ufeff" + strings.ReplaceAll(plain, "\n", "  \r\n"),
		"---\n# comment\n" + plain + "kubeconfig:\n",
		"socket: ' /run/s.sock '\nstate_dir: /state/\nmax_jobs: '8'\nlog_level: WARNING",
		`{"socket": "/run/s.sock", "state_dir": "/state", "max_jobs": 8, "log_level": "warn"}`,
	} {
		if got, err := Parse(text); err != nil || !cmp.Equal(want, got) {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
}

func TestErrorsNameTheLine(t *testing.T) {
	for text, want := range map[string]string{
		"socket: /s\n\nstatedir: /x":        `line 3: unknown key "statedir"; did you mean "state_dir"?`,
		"# hello\r\nmax_jobs: many\r\n":     `line 2: key "max_jobs": want an integer, got "many"`,
		"socket: /a\nsocket: /b":            `line 2: the key is already defined, at line 1`,
		"max_jobs: 0":                       `must be at least 1`,
		"socket: /s\n\tstate_dir: /x":       `line 2`,
		"- socket: /s":                      `want a map`,
		"state_dir: var/lib/saltbridge":     `line 1: key "state_dir": want an absolute path`,
		"socket: /s\n---\nstate_dir: /else": `more than one document`,
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestTheFileWinsOverTheEnvironment(t *testing.T) {
	t.Setenv("DOCKER_HOST", "unix:///from/environment")
	t.Setenv("KUBECONFIG", "/from/environment")
	got, err := Parse("kubeconfig: /from/file")
	if err != nil || got.DockerHost != "unix:///from/environment" || got.Kubeconfig != "/from/file" {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestDockerHostMayBeAPath(t *testing.T) {
	if got, err := Parse("docker_host: /run/docker.sock"); err != nil || got.DockerHost != "unix:///run/docker.sock" {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestANamedFileMustExist(t *testing.T) {
	if _, err := Load(filepath.Join(t.TempDir(), "absent.yaml")); err == nil || !strings.Contains(err.Error(), "absent.yaml") {
		t.Errorf("got %v", err)
	}
}
