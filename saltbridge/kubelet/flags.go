package kubelet

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"saltbridge/saltbridge/program"
)

// helpLimit is several times the length of a kubelet's help.
const helpLimit = 1 << 20

// Flags lists the names of the command's long flags, without their values.
func (c Command) Flags() (names []string) {
	for _, arg := range c {
		if name, _, _ := strings.Cut(arg, "="); strings.HasPrefix(name, "--") && name != "--" {
			names = append(names, FlagName(name))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// FlagName spells a flag as the kubelet's help does.
func FlagName(word string) string {
	return "--" + strings.ReplaceAll(strings.TrimLeft(word, "-"), "_", "-")
}

// UnknownFlags returns the version of the kubelet at binary, and those of the flags that it would refuse.
// It starts no kubelet.
func UnknownFlags(ctx context.Context, binary string, flags []string) (version string, unknown []string, err error) {
	if version, err = (Command{binary}).version(ctx); err != nil {
		return "", nil, fmt.Errorf("cannot tell the version of %w: %w", ErrBinary, err)
	}
	words := Command{binary}.VersionCommand()
	askHelp := func(more ...string) (string, error) {
		args := slices.Concat(words[1:len(words)-1], []string{"--help"}, more)
		return program.Command{Path: binary, Args: args, MaxOutput: helpLimit}.Log(ctx)
	}
	help, err := askHelp()
	if err != nil {
		return "", nil, fmt.Errorf("%w does not list its flags: %s --help: %w", ErrBinary, binary, err)
	}
	listed := listedFlags(help)
	for _, flag := range flags {
		if listed[flag] {
			continue
		}
		// The help leaves out hidden flags, so the kubelet's own parser has the last word.
		complaint, _ := askHelp(flag + "=")
		if ctx.Err() != nil {
			return "", nil, ctx.Err()
		}
		if strings.Contains(complaint, "unknown flag") {
			unknown = append(unknown, flag)
		}
	}
	return version, unknown, nil
}

// listedFlags reads lines such as "  -v, --v Level   number for the log level".
func listedFlags(help string) map[string]bool {
	listed := map[string]bool{}
	for line := range strings.Lines(help) {
		words := strings.Fields(line)
		if len(words) > 1 && strings.HasSuffix(words[0], ",") {
			words = words[1:]
		}
		if len(words) > 0 && strings.HasPrefix(words[0], "--") {
			listed[words[0]] = true
		}
	}
	return listed
}
