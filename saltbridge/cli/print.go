package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"gopkg.in/yaml.v3"

	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/wire"
)

// table shows a list in a result's data as columns.
type table struct {
	key     string
	columns []string
}

var tables = map[string]table{
	"jobs": {key: "jobs", columns: []string{"id", "function", "name", "status", "started", "seconds", "comment"}},
	doctor: {key: "checks", columns: []string{"check", "status", "detail"}},
}

func (p Program) print(request wire.Request, result wire.Result, asJSON bool) error {
	if asJSON {
		encoder := json.NewEncoder(p.Stdout)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		return encoder.Encode(result)
	}
	for _, warning := range result.Warnings {
		fmt.Fprintln(p.Stderr, "warning:", warning)
	}
	if request.Async && result.Code == "" {
		_, err := fmt.Fprintln(p.Stdout, result.Data["job"])
		return err
	}
	var out bytes.Buffer
	layout := tables[request.Fun]
	rows, _ := result.Data[layout.key].([]any)
	if len(rows) > 0 {
		writeTable(&out, layout.columns, rows)
	} else {
		if result.Code == "" {
			fmt.Fprintln(&out, result.Comment)
		}
		if err := writeSections(&out, result); err != nil {
			return err
		}
	}
	_, err := p.Stdout.Write(out.Bytes())
	if result.Code != "" {
		fmt.Fprintf(p.Stderr, "saltbridge: %s: %s\n", result.Code, result.Comment)
	}
	return err
}

func writeSections(out io.Writer, result wire.Result) error {
	sections := struct {
		Changes map[string]any `yaml:"changes,omitempty"`
		Data    map[string]any `yaml:"data,omitempty"`
	}{result.Changes, result.Data}
	if len(sections.Changes)+len(sections.Data) == 0 || result.Code == op.BadArgument {
		return nil
	}
	encoder := yaml.NewEncoder(out)
	encoder.SetIndent(2)
	if err := encoder.Encode(sections); err != nil {
		return err
	}
	return encoder.Close()
}

func writeTable(out *bytes.Buffer, columns []string, rows []any) {
	writer := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(writer, strings.ToUpper(strings.Join(columns, "\t")))
	for _, row := range rows {
		values, _ := row.(map[string]any)
		cells := make([]string, len(columns))
		for i, column := range columns {
			cells[i] = cell(values[column])
		}
		fmt.Fprintln(writer, strings.Join(cells, "\t"))
	}
	_ = writer.Flush() // into memory
}

func cell(value any) string {
	const widest = 100
	if number, ok := value.(float64); ok {
		return fmt.Sprintf("%.1f", number)
	}
	if value == nil || value == "" {
		return "-"
	}
	text := fmt.Sprint(value)
	if moment, err := time.Parse(time.RFC3339, text); err == nil {
		return moment.Local().Format(time.DateTime)
	}
	return oneLine(text, widest)
}

// oneLine keeps a container's output from steering the terminal.
func oneLine(text string, width int) string {
	runes := []rune(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text))
	if len(runes) > width {
		return string(runes[:max(0, width-1)]) + "…"
	}
	return string(runes)
}
