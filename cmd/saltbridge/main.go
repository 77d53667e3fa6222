// Command saltbridge is the daemon and its command line.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"saltbridge"
	"saltbridge/saltbridge/cli"
)

// version is set by the Makefile.
var version = "unknown"

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	program := cli.Program{Version: version, SaltFiles: saltbridge.SaltFiles, Stdout: os.Stdout, Stderr: os.Stderr}
	os.Exit(program.Run(ctx, os.Args[1:]))
}
