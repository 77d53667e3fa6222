package saltgen

import (
	"fmt"
	"strconv"
	"strings"

	"saltbridge/saltbridge/op"
)

// signature gives every argument the default None, also a required one: Salt
// aborts the whole run over a missing argument, where the daemon fails one state.
func signature(operation *op.Operation) string {
	var out strings.Builder
	for _, field := range operation.Fields {
		fmt.Fprintf(&out, "    %s: Any = None,\n", field.Name)
	}
	return out.String()
}

func forwarded(operation *op.Operation) string {
	var out strings.Builder
	for _, field := range operation.Fields {
		fmt.Fprintf(&out, "        %q: %s,\n", field.Name, field.Name)
	}
	return out.String()
}

// imagePaths lists, as Python, the arguments that name images.
func imagePaths(operation *op.Operation) string {
	var paths []string
	for _, row := range Rows(operation.Fields) {
		path := strings.ReplaceAll(row.Name, "[]", "")
		if row.IsDocument() {
			path += ".image"
		}
		if row.Image {
			paths = append(paths, strconv.Quote(path))
		}
	}
	return "[" + strings.Join(paths, ", ") + "]"
}

func functionDoc(operation *op.Operation) string {
	example := strings.TrimSpace("salt '*' saltbridge." + operation.Function + " " + operation.Example)
	return docstring(PlainHelp(operation) +
		"\n\ntest (boolean)\n    Predict the changes, and make none." +
		"\n\nbg (boolean)\n    Return the job's id, and do not wait." +
		"\n\nCLI Example:\n\n.. code-block:: bash\n\n" + indent(example))
}

func stateDoc(operation *op.Operation) string {
	return docstring(PlainHelp(operation) + "\n\nExample:\n\n.. code-block:: yaml\n\n" + indent(strings.TrimSpace(operation.StateExample)))
}

func docstring(text string) string {
	return indent(`"""` + "\n" + strings.NewReplacer(`\`, `\\`, `"""`, `\"\"\"`).Replace(text) + "\n" + `"""`)
}

func indent(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = strings.TrimRight("    "+line, " ")
	}
	return strings.Join(lines, "\n")
}
