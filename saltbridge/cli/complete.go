package cli

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"saltbridge/saltbridge/op"
)

// completeWords offers the arguments not yet given and their values. It leaves paths to the shell.
func completeWords(operation *op.Operation) cobra.CompletionFunc {
	return func(_ *cobra.Command, given []string, partial string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if strings.ContainsAny(partial, "/.") {
			return nil, cobra.ShellCompDirectiveDefault
		}
		if key, _, isValue := strings.Cut(partial, "="); isValue {
			field, _ := operation.Field(key)
			return completeValue(field)
		}
		var offers []cobra.Completion
		for _, field := range operation.Fields {
			isGiven := slices.ContainsFunc(given, func(word string) bool { return strings.HasPrefix(word, field.Name+"=") })
			if field.Name != "name" && strings.HasPrefix(field.Name, partial) && !isGiven {
				offers = append(offers, cobra.CompletionWithDesc(field.Name+"=", field.Help))
			}
		}
		if name, _ := operation.Field("name"); len(given) == 0 && isHostPath(name) && (name.Required || offers == nil) {
			return nil, cobra.ShellCompDirectiveDefault
		}
		return offers, cobra.ShellCompDirectiveNoSpace | cobra.ShellCompDirectiveNoFileComp
	}
}

func completeValue(field op.Field) (offers []cobra.Completion, _ cobra.ShellCompDirective) {
	if isHostPath(field) || field.Location {
		return nil, cobra.ShellCompDirectiveDefault
	}
	choices := field.Choices
	if field.Name != "" && field.Type() == "boolean" {
		choices = []string{"true", "false"}
	}
	for _, choice := range choices {
		offers = append(offers, field.Name+"="+choice)
	}
	return offers, cobra.ShellCompDirectiveNoFileComp
}
