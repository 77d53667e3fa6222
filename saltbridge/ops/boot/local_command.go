package boot

import (
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/pflag"
)

// localCommand calls a function of this very program, on the same state folder.
func (f *Family) localCommand(function, configPath string, words ...string) ([]string, error) {
	// Executable drops the " (deleted)" of a program that was upgraded.
	program, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("cannot find saltbridge's own program: %w", err)
	}
	command := append([]string{program, function}, words...)
	command = append(command, "--local", "--state-dir="+f.StateDir)
	if configPath != "" {
		command = append(command, "--config="+configPath)
	}
	return command, nil
}

// configFlag is the --config that this process was given, if any.
func configFlag() string {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.SetOutput(io.Discard)
	path := flags.String("config", "", "")
	if flags.Parse(os.Args[1:]) != nil || *path == "" {
		return ""
	}
	absolute, _ := filepath.Abs(*path)
	return absolute
}
