// Package cli is the command line: a command for each operation of the
// catalogue, and the few that are about the program itself.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/saltgen"
)

// Exit statuses.
const (
	exitDone   = 0
	exitFailed = 1
	exitUsage  = 2
)

// Program is what the command line is made from.
type Program struct {
	Version string
	// SaltFiles holds the folders "states" and "formulas".
	SaltFiles      fs.FS
	Stdout, Stderr io.Writer
}

// exitError ends the program with a status. Any other error is wrong usage.
type exitError struct {
	status int
	cause  error // nil when all was said
}

func (e exitError) Error() string { return fmt.Sprint(e.cause) }

func failed(cause error) error {
	if cause == nil {
		return nil
	}
	return exitError{status: exitFailed, cause: cause}
}

// Run returns the exit status.
func (p Program) Run(ctx context.Context, words []string) int {
	root := p.rootCommand()
	root.SetArgs(words)
	command, err := root.ExecuteContextC(ctx)
	var exit exitError
	switch {
	case err == nil:
		return exitDone
	case !errors.As(err, &exit):
		fmt.Fprintf(p.Stderr, "saltbridge: %v\nSee `%s --help`.\n", err, command.CommandPath())
		return exitUsage
	case exit.cause != nil:
		fmt.Fprintf(p.Stderr, "saltbridge: %v\n", exit.cause)
	}
	return exit.status
}

func (p Program) rootCommand() *cobra.Command {
	machine := newMachine(p.Version)
	var flags callFlags
	root := &cobra.Command{
		Use:   "saltbridge",
		Short: "Does the slow, fragile work of container hosts for Salt",
		Long: "saltbridge does the slow, fragile work of container hosts for Salt.\n\n" +
			"The words after `saltbridge` are those after `salt-call saltbridge.`:\n\n" +
			"  saltbridge extract /usr/bin/calicoctl image=calico/ctl:v3.28.0 source=/usr/bin/calicoctl\n\n" +
			"Exit status: 0 done, 1 failed, 2 wrong usage.",
		Version:       p.Version,
		SilenceErrors: true,
		SilenceUsage:  true,
		Args:          cobra.ArbitraryArgs,
		RunE: func(command *cobra.Command, words []string) error {
			if len(words) == 0 {
				return errors.New("name a function or a command")
			}
			_, err := machine.catalogue.Find(words[0])
			return err
		},
	}
	root.SetOut(p.Stdout)
	root.SetErr(p.Stderr)
	// With these the flags of a call may come first, and a mistyped function
	// is reported rather than the flags after it.
	flags.bind(root)
	root.Flags().VisitAll(func(flag *pflag.Flag) { flag.Hidden = true })
	root.AddGroup(&cobra.Group{ID: functionGroup, Title: "Functions:"})
	root.AddCommand(p.serveCommand(machine), p.versionCommand(), p.exportCommand(), p.generateCommand(machine.catalogue))
	for _, operation := range machine.catalogue.Sorted() {
		root.AddCommand(p.callCommand(machine, operation))
	}
	return root
}

func (p Program) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print this program's version",
		Args:  cobra.NoArgs,
		Run:   func(*cobra.Command, []string) { fmt.Fprintln(p.Stdout, "saltbridge", p.Version) },
	}
}

func (p Program) generateCommand(catalogue op.Catalogue) *cobra.Command {
	var check bool
	command := &cobra.Command{
		Use:    "generate CHECKOUT",
		Short:  "Write the Salt wrappers and reference pages",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, words []string) error {
			if check {
				return failed(saltgen.Check(words[0], catalogue))
			}
			return failed(saltgen.Write(words[0], catalogue))
		},
	}
	command.Flags().BoolVar(&check, "check", false, "fail if they are stale, and write nothing")
	return command
}
