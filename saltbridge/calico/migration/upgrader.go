package migration

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"saltbridge/saltbridge/calico"
	"saltbridge/saltbridge/calico/datastore"
	"saltbridge/saltbridge/program"
)

// ErrUpgrader says that calico-upgrade ran and did not succeed.
var ErrUpgrader = errors.New("failed")

// Run is one run of the upgrader.
type Run struct {
	Command string `json:"command"`
	// ExitCode is -1 if the program was killed, or could not be run.
	ExitCode int               `json:"exit_code"`
	Output   string            `json:"output"`
	Reports  map[string]string `json:"reports,omitempty"`
	// ReportDir holds the whole of reports that were cut short here.
	ReportDir string `json:"report_dir,omitempty"`
}

const (
	maxReport   = 64 << 10
	linesQuoted = 12
)

// verdicts are what the upgrader prints on success. Exit status 0 is not
// enough: start also gives it when it finds nothing to convert. The outcome of
// complete and abort is a single flag, which is read from etcd instead.
var verdicts = map[string]string{
	"dry-run": "Successfully validated v1 to v3 conversion.",
	"start":   "Successfully migrated Calico v1 data to v3 format.",
}

// CheckUpgrader tells whether the upgrader can be run with this configuration.
func (m *Migration) CheckUpgrader() error {
	if _, err := exec.LookPath(m.Upgrader); err != nil {
		return fmt.Errorf("cannot run the upgrader: %w", err)
	}
	if m.config.HasInlineTLS() {
		return fmt.Errorf("%w from %s: calico-upgrade needs etcd's certificates as files, not inline", datastore.ErrBadConfig, m.config.Source)
	}
	return nil
}

// DryRun has the upgrader validate the conversion, which writes nothing to etcd.
func (m *Migration) DryRun(ctx context.Context) error {
	if err := m.CheckUpgrader(); err != nil {
		return err
	}
	return m.upgrade(ctx, "dry-run")
}

// upgrade runs the upgrader, and kills it if the lock is lost.
func (m *Migration) upgrade(ctx context.Context, command string) error {
	if m.lock != nil {
		var unbind func()
		ctx, unbind = m.lock.bind(ctx)
		defer unbind()
	}
	m.Progress("running calico-upgrade " + command)
	run := Run{Command: command, ExitCode: -1}
	err := m.execute(ctx, &run)
	var exit *exec.ExitError
	switch {
	case errors.As(err, &exit):
		run.ExitCode = exit.ExitCode()
		err = fmt.Errorf("%w with %w", ErrUpgrader, err)
	case err != nil:
		err = fmt.Errorf("did not finish: %w", err)
	default:
		run.ExitCode = 0
		// The output is wrapped at 79 columns.
		if !strings.Contains(strings.Join(strings.Fields(run.Output), " "), verdicts[command]) {
			err = fmt.Errorf("%w: it exited with 0, but did not say %q", ErrUpgrader, verdicts[command])
		}
	}
	run.Output = m.config.Scrub(run.Output)
	m.Runs = append(m.Runs, run)
	if err != nil {
		return fmt.Errorf("calico-upgrade %s %w%s", command, err, quoteEnd(run.Output))
	}
	return nil
}

func (m *Migration) execute(ctx context.Context, run *Run) error {
	command, err := connect(m.config, m.Upgrader, "/etc/calico")
	for _, file := range command.Files {
		defer file.Close()
	}
	if err != nil {
		return err
	}
	command.Args = append([]string{run.Command}, command.Args...)
	if run.Command != "dry-run" {
		command.Args = append(command.Args, "--no-prompts")
	}
	if run.Command == "dry-run" || run.Command == "start" {
		folder, err := os.MkdirTemp(m.ReportDir, "calico-upgrade-"+run.Command+"-")
		if err != nil {
			return err
		}
		if m.ReportDir == "" {
			defer os.RemoveAll(folder)
		} else {
			run.ReportDir = folder
		}
		defer func() { run.Reports = m.readReports(folder) }()
		command.Args = append(command.Args, "--output-dir="+folder)
		if m.IgnoreV3Data {
			command.Args = append(command.Args, "--ignore-v3-data")
		}
	}
	run.Output, err = command.Log(ctx)
	return err
}

// connect points the upgrader at etcd through its environment. The upgrader
// would prefer a file in its default folder, which may name another cluster;
// such a file is overridden by one that exists only in memory.
func connect(config *datastore.Config, upgrader, defaultFolder string) (program.Command, error) {
	command := calico.Program(upgrader)
	for _, api := range []struct{ flag, prefix, datastoreType string }{
		{"apiconfigv1", "APIV1_", datastore.EtcdV2},
		{"apiconfigv3", "", datastore.EtcdV3},
	} {
		command.Env = append(command.Env, config.EtcdEnv(api.prefix, api.datastoreType)...)
		if _, err := os.Stat(filepath.Join(defaultFolder, api.flag+".cfg")); err != nil {
			continue
		}
		text, err := config.EtcdFile(api.datastoreType)
		if err != nil {
			return command, err
		}
		descriptor, err := unix.MemfdCreate(api.flag, unix.MFD_CLOEXEC)
		if err != nil {
			return command, fmt.Errorf("cannot pass the etcd settings: %w", err)
		}
		file := os.NewFile(uintptr(descriptor), api.flag)
		command.Args = append(command.Args, fmt.Sprintf("--%s=/proc/self/fd/%d", api.flag, 3+len(command.Files)))
		command.Files = append(command.Files, file)
		if _, err := file.Write(text); err != nil {
			return command, fmt.Errorf("cannot pass the etcd settings: %w", err)
		}
	}
	return command, nil
}

func (m *Migration) readReports(folder string) map[string]string {
	reports := map[string]string{}
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		text, err := readStart(filepath.Join(folder, entry.Name()))
		if err != nil {
			text = fmt.Sprintf("[cannot read it: %v]", err)
		}
		reports[entry.Name()] = m.config.Scrub(strings.ToValidUTF8(text, "\uFFFD"))
	}
	return reports
}

func readStart(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxReport+1))
	if len(text) > maxReport {
		return string(text[:bytes.LastIndexByte(text, '\n')+1]) + "[the rest is dropped]\n", err
	}
	return string(text), err
}

// quoteEnd indents the last lines of output, to follow an error.
func quoteEnd(output string) string {
	var lines []string
	for line := range strings.Lines(output) {
		if strings.Trim(line, "-* \t\r\n") != "" {
			lines = append(lines, fmt.Sprintf("\n    %.300s", strings.TrimSpace(line)))
		}
	}
	return strings.Join(lines[max(0, len(lines)-linesQuoted):], "")
}
