package container

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"saltbridge/saltbridge/program"
	"saltbridge/saltbridge/wait"
)

// shimGrace lets containerd, and then the shim, finish a clean-up of its own.
const shimGrace = 2 * time.Second

// endForgottenShim ends the shim of a run that containerd no longer knows.
// containerd can lose track of one when its client dies during a request, and
// it would then stay until the next boot.
func endForgottenShim(ctx context.Context, run *Run) error {
	processes, _ := os.ReadDir("/proc") // without it no shim can be found
	for _, entry := range processes {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || !isShimOf(pid, run) {
			continue
		}
		if err := endShim(ctx, pid, run); err != nil && !errors.Is(err, os.ErrProcessDone) {
			return fmt.Errorf("cannot end its shim, process %d: %w", pid, err)
		}
	}
	deleteFromRunc(ctx, run)
	return nil
}

// runcRoots has runc's containers, in a folder for each of containerd's namespaces.
const runcRoots = "/run/containerd/runc"

// deleteFromRunc ends what a shim had set up and never started, if the host has runc on its PATH.
func deleteFromRunc(ctx context.Context, run *Run) {
	folders, _ := filepath.Glob(filepath.Join(runcRoots, "*", run.Name))
	for _, folder := range folders {
		args := []string{"--root", filepath.Dir(folder), "delete", "--force", run.Name}
		_, _ = program.Command{Path: "runc", Args: args, MaxOutput: 4096}.Log(ctx) // It only idles until the next boot.
	}
}

func endShim(ctx context.Context, pid int, run *Run) error {
	// The handle keeps the signal from reaching another process with this pid.
	shim, err := os.FindProcess(pid)
	if err != nil {
		return err
	}
	defer func() { _ = shim.Release() }()
	// A shim of containerd 2 can outlive SIGTERM.
	due, signal := time.Now().Add(shimGrace), unix.SIGTERM
	return wait.Every(20*time.Millisecond).Until(ctx, func() (bool, error) {
		if !isShimOf(pid, run) {
			return true, nil
		}
		if time.Now().Before(due) {
			return false, nil
		}
		err := shim.Signal(signal)
		due, signal = time.Now().Add(shimGrace), unix.SIGKILL
		return false, err
	})
}

func isShimOf(pid int, run *Run) bool {
	commandLine, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cmdline") // it may have ended
	words := strings.Split(string(commandLine), "\x00")
	flag := slices.Index(words, "-id")
	return strings.HasPrefix(path.Base(words[0]), "containerd-shim") && flag > 0 && flag+1 < len(words) && words[flag+1] == run.Name
}
