package cli

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"saltbridge/saltbridge/wire"
)

type row = map[string]any

// table shows a list or a map of a result's data as columns.
type table struct {
	key     string
	columns []column
	// byName is the heading of the first column, if the data is a map.
	byName string
	// closing prints the result's comment below, as is also done when the data says that there is more.
	closing bool
}

type column struct {
	heading string
	cell    func(row) string
}

var tables = map[string]table{
	"jobs": {key: "jobs", columns: []column{
		{"ID", name("id")}, {"FUNCTION", name("function")}, {"NAME", name("name")}, {"STATUS", name("status")},
		{"STARTED", age("started")}, {"DURATION", duration("seconds")}, {"SALT JOB", name("jid")},
		{"COMMENT", message("comment")},
	}},
	doctor: {key: "checks", columns: []column{
		{"CHECK", name("check")}, {"STATUS", name("status")}, {"DETAIL", message("detail")},
	}},
	"inventory": {key: "files", byName: "PATH", closing: true, columns: []column{
		{"IMAGE", name("image")}, {"DIGEST", shortDigest("digest")}, {"RELEASE", name("release")}, {"DRIFT", name("drift")},
	}},
	"disk_usage": {key: "kinds", byName: "KIND", closing: true, columns: []column{
		{"SIZE", size("bytes")}, {"FILES", name("files")}, {"PRUNABLE", size("prunable_bytes")},
	}},
	"list_files": {key: "files", columns: []column{
		{"PATH", name("path")}, {"TYPE", name("type")}, {"MODE", name("mode")}, {"SIZE", size("size")}, {"TARGET", name("target")},
	}},
	"list_nodes": {key: "nodes", byName: "NODE", columns: []column{
		{"STATUS", nodeStatus}, {"KUBELET", name("kubelet_version")}, {"CORDON OWNER", name("cordon_owner")},
	}},
}

// write says whether the result had the table's data.
func (t table) write(out *bytes.Buffer, result wire.Result) bool {
	data, found := result.Data[t.key]
	if !found {
		return false
	}
	lines := t.lines(data)
	if len(lines) == 0 {
		if result.Code == "" {
			fmt.Fprintln(out, result.Comment)
		}
		return true
	}
	writer := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, cells := range append([][]string{t.headings()}, lines...) {
		fmt.Fprintln(writer, strings.Join(cells, "\t"))
	}
	_ = writer.Flush() // into memory
	if (t.closing || result.Data["more"] == true) && result.Code == "" {
		fmt.Fprintf(out, "\n%s\n", result.Comment)
	}
	return true
}

func (t table) headings() []string {
	var headings []string
	if t.byName != "" {
		headings = append(headings, t.byName)
	}
	for _, column := range t.columns {
		headings = append(headings, column.heading)
	}
	return headings
}

func (t table) lines(data any) [][]string {
	var lines [][]string
	add := func(entry any, cells ...string) {
		values, _ := entry.(row)
		for _, column := range t.columns {
			cell := column.cell(values)
			if cell == "" {
				cell = "-"
			}
			cells = append(cells, cell)
		}
		lines = append(lines, cells)
	}
	switch data := data.(type) {
	case []any:
		for _, entry := range data {
			add(entry)
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(data)) {
			add(data[key], asName(key))
		}
	}
	return lines
}
