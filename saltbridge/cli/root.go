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
	root := p.Command()
	root.SetArgs(words)
	command, err := root.ExecuteContextC(ctx)
	var exit exitError
	switch {
	case err == nil:
		return exitDone
	case !errors.As(err, &exit):
		fmt.Fprintf(p.Stderr, "saltbridge: %v\nSee `%s --help`.\n", asText(err.Error()), command.CommandPath())
		return exitUsage
	case exit.cause != nil:
		fmt.Fprintf(p.Stderr, "saltbridge: %v\n", asText(exit.cause.Error()))
	}
	return exit.status
}

// Command returns the tree of commands.
func (p Program) Command() *cobra.Command {
	machine := newMachine(p.Version)
	var flags callFlags
	root := &cobra.Command{
		Use:   "saltbridge",
		Short: "Do the slow, fragile work of container hosts for Salt",
		Long: "The words after `saltbridge` are those after `salt-call saltbridge.`.\n\n" +
			"The exit status is 0 when done, 1 on a failure and 2 for wrong usage.",
		Example:       rootExamples,
		Version:       p.Version,
		SilenceErrors: true,
		SilenceUsage:  true,
		Args:          cobra.ArbitraryArgs,
		RunE: func(command *cobra.Command, words []string) error {
			if len(words) == 0 {
				return errors.New("name a function or a command")
			}
			return unknownCommand(command, machine.catalogue, words[0])
		},
	}
	root.SetOut(p.Stdout)
	root.SetErr(p.Stderr)
	root.SetHelpFunc(showHelp(machine.catalogue))
	root.SetHelpCommand(helpCommand(machine.catalogue))
	root.SetFlagErrorFunc(suggestFlag(machine.catalogue))
	// With these the flags of a call may come first, and a mistyped function
	// is reported rather than the flags after it.
	flags.bind(root)
	root.Flags().VisitAll(func(flag *pflag.Flag) { flag.Hidden = true })
	root.AddCommand(p.serveCommand(machine), p.versionCommand(), p.exportCommand(), p.generateCommand(machine.catalogue))
	for _, family := range machine.catalogue.Families() {
		root.AddGroup(&cobra.Group{ID: family.Title, Title: family.Title + ":"})
		for _, operation := range family.Operations {
			root.AddCommand(p.callCommand(machine, operation))
		}
	}
	return root
}

// Catalogue describes the operations that Command has a command for.
func (p Program) Catalogue() op.Catalogue { return newMachine(p.Version).catalogue }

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
