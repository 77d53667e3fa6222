package service

import (
	"context"
	"strings"

	"saltbridge/saltbridge/program"
)

// outputLimit is how much of the end of a program's output is kept.
const outputLimit = 16 << 10

// Output runs a program, and returns the end of what it printed. When ctx
// ends, the program is killed with all that it started.
func Output(ctx context.Context, path string, args ...string) (string, error) {
	output, err := program.Command{Path: path, Args: args, MaxOutput: outputLimit, KeepsChildren: true}.Log(ctx)
	return strings.TrimSpace(output), err
}
