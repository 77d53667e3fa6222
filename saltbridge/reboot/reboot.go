// Package reboot restarts this host in order, and tells whether it needs to be.
package reboot

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"saltbridge/saltbridge/program"
	"saltbridge/saltbridge/scalar"
)

// ErrNoSystemd says that there is nothing to stop the host in order.
var ErrNoSystemd = errors.New("this host was not booted with systemd, so saltbridge cannot reboot it")

// BootID differs with every boot.
func BootID() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return "", fmt.Errorf("cannot read the boot id: %w", err)
	}
	return strings.TrimSpace(string(id)), nil
}

// CheckPossible only inspects.
func CheckPossible() error {
	if _, err := os.Stat("/run/systemd/system"); err != nil {
		return ErrNoSystemd
	}
	return nil
}

// Begin has systemd stop the units and reboot. systemctl goes through logind
// where there is one, which gives the kubelet its time to stop pods.
func Begin(ctx context.Context) error {
	output, err := program.Command{Path: "systemctl", Args: []string{"--no-block", "reboot"}, MaxOutput: 4 << 10}.Log(ctx)
	if err != nil {
		return fmt.Errorf("systemd did not take the reboot: %w: %s", err, strings.TrimSpace(output))
	}
	return nil
}

// Reasons lists what the host's packages say is waiting for a reboot. root is "/", except in tests.
func Reasons(ctx context.Context, root string) ([]string, error) {
	reasons := []string{}
	// Debian's and SUSE's packages leave these.
	for _, flag := range []string{"run/reboot-required", "run/reboot-needed"} {
		if _, err := os.Stat(filepath.Join(root, flag)); err != nil {
			continue
		}
		reason := "/" + flag + " exists"
		if listed, _ := os.ReadFile(filepath.Join(root, flag+".pkgs")); len(listed) > 0 {
			packages := slices.Compact(slices.Sorted(strings.FieldsSeq(scalar.Text(listed))))
			reason += ", for " + strings.Join(packages, ", ")
		}
		reasons = append(reasons, reason)
	}
	if kernel := kernelInstalledSinceBoot(root); kernel != "" {
		reasons = append(reasons, kernel+" was installed after this boot")
	}
	reason, err := askNeedsRestarting(ctx, filepath.Join(root, "usr/bin/needs-restarting"))
	if reason != "" {
		reasons = append(reasons, reason)
	}
	return reasons, err
}

// kernelInstalledSinceBoot goes by the change time, since a package sets the other times to its own.
func kernelInstalledSinceBoot(root string) string {
	stat, _ := os.ReadFile(filepath.Join(root, "proc/stat"))
	_, rest, _ := strings.Cut(string(stat), "\nbtime ")
	var booted int64
	if _, err := fmt.Sscan(rest, &booted); err != nil {
		return ""
	}
	kernels, _ := filepath.Glob(filepath.Join(root, "boot/vmlinuz-*"))
	for _, kernel := range kernels {
		var status unix.Stat_t
		if unix.Stat(kernel, &status) == nil && status.Ctim.Sec > booted {
			return "/boot/" + filepath.Base(kernel)
		}
	}
	return ""
}

// askNeedsRestarting uses the tool of Red Hat's family, which exits with 1 for yes and for its own failure.
func askNeedsRestarting(ctx context.Context, path string) (reason string, err error) {
	if _, err := os.Stat(path); err != nil {
		return "", nil
	}
	command := program.Command{Path: path, Args: []string{"-r"}, Env: append(os.Environ(), "LC_ALL=C"), MaxOutput: 16 << 10}
	output, err := command.Log(ctx)
	if _, exited := errors.AsType[*exec.ExitError](err); exited && strings.Contains(output, "Reboot is required") {
		return "needs-restarting says that core libraries or services were updated", nil
	}
	if err != nil {
		return "", fmt.Errorf("cannot tell whether a reboot is needed, since `needs-restarting -r` failed: %w: %s", err, strings.TrimSpace(output))
	}
	return "", nil
}

// IsUnderWay reports whether systemd is stopping the host.
func IsUnderWay(ctx context.Context) bool {
	state, _ := program.Command{Path: "systemctl", Args: []string{"is-system-running"}, MaxOutput: 1 << 10}.Log(ctx)
	return strings.TrimSpace(state) == "stopping"
}
