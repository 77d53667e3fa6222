package main

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/cpuguy83/go-md2man/v2/md2man"
	"github.com/spf13/cobra"

	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/saltgen"
)

// A link leads to a page of the manual, which is not installed.
var link = regexp.MustCompile(`\[([^\]]+)\]\([^)]+\)`)

type manual struct {
	version   string
	catalogue op.Catalogue
}

func (m manual) roff(command *cobra.Command) []byte {
	var page strings.Builder
	section := func(title, text string) {
		if text = strings.TrimSpace(text); text != "" {
			fmt.Fprintf(&page, "# %s\n\n%s\n\n", title, text)
		}
	}
	fmt.Fprintf(&page, "%% %q 1 \"\" \"saltbridge %s\"\n\n", strings.ToUpper(pageName(command)), m.version)
	section("NAME", pageName(command)+" - "+command.Short)
	section("SYNOPSIS", "`"+command.UseLine()+"`")
	section("EXAMPLES", verbatim(command.Example))
	section("DESCRIPTION", command.Long)
	if operation := m.catalogue[command.Name()]; operation != nil {
		section("DESCRIPTION", link.ReplaceAllString(operation.Help, "$1"))
		section("ARGUMENTS", link.ReplaceAllString(arguments(operation), "$1"))
		section("SALT STATE", verbatim(operation.StateExample))
	}
	section("OPTIONS", verbatim(command.LocalFlags().FlagUsagesWrapped(72)))
	for _, group := range command.Groups() {
		section(strings.ToUpper(group.Title), pagesOf(command, group.ID))
	}
	section("OTHER COMMANDS", pagesOf(command, ""))
	if command.HasParent() {
		section("SEE ALSO", "**saltbridge**(1)")
	}
	return md2man.Render([]byte(page.String()))
}

func arguments(operation *op.Operation) string {
	var list strings.Builder
	for _, field := range saltgen.Rows(operation.Fields) {
		fmt.Fprintf(&list, "`%s` (%s)\n: %s\n\n", field.Name, saltgen.Notes(field), field.Help)
	}
	return list.String()
}

func pagesOf(parent *cobra.Command, group string) string {
	var list strings.Builder
	for _, command := range parent.Commands() {
		if command.GroupID == group && !command.Hidden {
			fmt.Fprintf(&list, "`%s`(1)\n: %s\n\n", pageName(command), command.Short)
		}
	}
	return list.String()
}

func verbatim(text string) string {
	if text == "" {
		return ""
	}
	return "```\n" + strings.TrimRight(text, "\n") + "\n```"
}
