package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/saltgen"
)

const rootExamples = `  saltbridge doctor
  saltbridge extract /usr/bin/calicoctl image=calico/ctl:v3.28.0 source=/usr/bin/calicoctl
  saltbridge drain worker-1 ignore_daemonsets=true --test
  saltbridge help extract`

// showHelp puts the examples first. A function's long text is only made here,
// since making all of them would slow every start.
func showHelp(catalogue op.Catalogue) func(*cobra.Command, []string) {
	return func(command *cobra.Command, _ []string) {
		out := command.OutOrStdout()
		summary, details := command.Short+".", command.Long
		if operation := catalogue[command.Name()]; operation != nil {
			summary, details, _ = strings.Cut(saltgen.PlainHelp(operation), "\n\n")
		}
		fmt.Fprintf(out, "%s\n\n", summary)
		if command.Example != "" {
			fmt.Fprintf(out, "Examples:\n%s\n\n", command.Example)
		}
		if details != "" {
			fmt.Fprintf(out, "%s\n\n", strings.TrimSpace(details))
		}
		command.Example = "" // or the usage would repeat them
		fmt.Fprint(out, command.UsageString())
	}
}

// helpCommand differs from cobra's in refusing a name that does not exist.
func helpCommand(catalogue op.Catalogue) *cobra.Command {
	return &cobra.Command{
		Use:     "help [FUNCTION]",
		Short:   "Describe a function or a command",
		Example: "  saltbridge help extract",
		ValidArgsFunction: func(help *cobra.Command, _ []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
			return commandNames(help.Root()), cobra.ShellCompDirectiveNoFileComp
		},
		RunE: func(help *cobra.Command, words []string) error {
			command, rest, err := help.Root().Find(words)
			if err != nil {
				return err
			}
			if !command.HasParent() && len(rest) > 0 {
				return unknownCommand(command, catalogue, rest[0])
			}
			command.InitDefaultHelpFlag()
			return command.Help()
		},
	}
}

func commandNames(root *cobra.Command) []string {
	var names []string
	for _, command := range root.Commands() {
		if !command.Hidden {
			names = append(names, command.Name())
		}
	}
	return names
}

func unknownCommand(root *cobra.Command, catalogue op.Catalogue, word string) error {
	// People bring the prefix along from salt-call.
	word = strings.TrimPrefix(word, "saltbridge.")
	for _, operation := range catalogue {
		if word != "" && operation.State == word {
			_, err := catalogue.Find(word)
			return err
		}
	}
	return fmt.Errorf("unknown function %.80q%s", word, op.Suggest(word, commandNames(root)))
}

// suggestFlag adds the nearest flag to the error for an unknown one, or the
// argument that was meant.
func suggestFlag(catalogue op.Catalogue) func(*cobra.Command, error) error {
	return func(command *cobra.Command, err error) error {
		word, unknown := strings.CutPrefix(err.Error(), "unknown flag: --")
		if !unknown {
			return err
		}
		if operation := catalogue[command.Name()]; operation != nil {
			if field, found := operation.Field(strings.ReplaceAll(word, "-", "_")); found {
				return fmt.Errorf("%w; it is an argument, written %s=VALUE", err, field.Name)
			}
		}
		var names []string
		command.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, "--"+flag.Name) })
		return fmt.Errorf("%w%s", err, op.Suggest("--"+word, names))
	}
}
