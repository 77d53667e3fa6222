package saltgen

import (
	"fmt"
	"strings"

	"saltbridge/saltbridge/op"
)

const lineWidth = 88

// PlainHelp describes an operation and its arguments for a terminal.
func PlainHelp(operation *op.Operation) string {
	var out strings.Builder
	for line := range strings.SplitSeq(strings.TrimSpace(operation.Help), "\n") {
		out.WriteString(wrap(line, ""))
	}
	out.WriteString("\nArguments:\n")
	for _, row := range Rows(operation.Fields) {
		fmt.Fprintf(&out, "\n%s (%s)\n%s", row.Name, Notes(row), wrap(row.Help, "    "))
	}
	return strings.TrimSpace(out.String())
}

// Notes gives an argument's type, and its default or that it is required.
func Notes(field op.Field) string {
	switch {
	case field.Required:
		return field.Type() + ", required"
	case field.Default != "":
		return field.Type() + ", default " + field.Default
	}
	return field.Type()
}

// Rows flattens arguments and their members, named as in "files[].image".
func Rows(fields []op.Field) []op.Field {
	var flat []op.Field
	for _, field := range fields {
		flat = append(flat, field)
		prefix := field.Name + "."
		if strings.HasPrefix(field.Type(), "list") {
			prefix = field.Name + "[]."
		} else if strings.HasPrefix(field.Type(), "map of") {
			prefix = field.Name + ".*."
		}
		for _, member := range Rows(field.Members()) {
			member.Name = prefix + member.Name
			flat = append(flat, member)
		}
	}
	return flat
}

// wrap breaks a long line of prose, and leaves code and tables as they are.
func wrap(line, indent string) string {
	if strings.HasPrefix(line, " ") || strings.HasPrefix(line, "|") {
		return indent + line + "\n"
	}
	var out strings.Builder
	current := ""
	for _, word := range strings.Fields(line) {
		if current != "" && len(indent)+len(current)+1+len(word) > lineWidth {
			out.WriteString(indent + current + "\n")
			current = ""
		}
		current = strings.TrimPrefix(current+" "+word, " ")
	}
	return out.String() + strings.TrimRight(indent+current, " ") + "\n"
}

// cell makes text safe inside a Markdown table.
func cell(text string) string { return strings.ReplaceAll(text, "|", `\|`) }
