package cli

import (
	"strings"
	"testing"
	"time"

	"saltbridge/saltbridge/wire"
)

func printed(t *testing.T, function string, result wire.Result) string {
	t.Helper()
	var out strings.Builder
	if err := (Program{Stdout: &out, Stderr: &out}).print(wire.Request{ID: "job-1", Fun: function}, result, callFlags{}); err != nil {
		t.Fatal(err)
	}
	return strings.Join(strings.Fields(out.String()), " ")
}

func TestTablesShowValuesAsPeopleReadThem(t *testing.T) {
	started := time.Now().Add(-3 * time.Hour).Format(time.RFC3339)
	for function, test := range map[string]struct {
		data row
		want string
	}{
		"jobs": {row{"jobs": []any{row{"id": "j", "started": started, "seconds": 125.4, "comment": "a\nb"}}}, "j - - - 3 hours ago 2m5s - a b"},
		"list_nodes": {
			row{"nodes": row{"n": row{"ready": true, "unschedulable": true, "kubelet_version": "v1\x1b[2J", "cordon_owner": nil}}},
			`n Ready,SchedulingDisabled v1\x1b[2J -`,
		},
		"disk_usage": {row{"kinds": row{"cache": row{"bytes": uint32(1536 << 20), "files": 7, "prunable_bytes": int8(0)}}}, "cache 1.5 GiB 7 0 B"},
	} {
		if got := printed(t, function, wire.Result{Data: test.data}); !strings.HasSuffix(got, test.want) {
			t.Errorf("%s printed %q, want it to end in %q", function, got, test.want)
		}
	}
}

func TestEveryLongPartOfAChangeIsSummedUp(t *testing.T) {
	files, pods := row{"unlisted": 9}, []any{}
	for _, name := range strings.Split("abcdefghijklmnopqrstuvwxy", "") {
		files[name], pods = row{"old": nil, "new": "x"}, append(pods, name)
	}
	files["gone"], files["other"] = row{"old": "x", "new": nil}, row{"old": "x", "new": "y"}
	got := printed(t, "any", wire.Result{Changes: row{"collected": files, "evicted": pods, "exit_code": 0}})
	want := "changes: collected: 1 changed: - other 1 removed: - gone 25 added: - a - b - c - d - e - and 20 more unlisted: 9 " +
		"evicted: - a - b - c - d - e - and 20 more exit_code: 0 To see every change, run `saltbridge wait job-1 --full`."
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestATableSaysWhenItIsEmptyOrCutShort(t *testing.T) {
	empty := wire.Result{Comment: "None.", Data: row{"jobs": []any{}}}
	cut := wire.Result{Comment: "There are more.", Data: row{"jobs": []any{row{"id": "j"}}, "more": true}}
	if got := printed(t, "jobs", empty); got != empty.Comment {
		t.Errorf("got %q", got)
	}
	if got := printed(t, "jobs", cut); !strings.HasPrefix(got, "ID ") || !strings.HasSuffix(got, cut.Comment) {
		t.Errorf("got %q", got)
	}
}

func TestOnlyLineEndsAndTabsReachATerminalAsTheyAre(t *testing.T) {
	const text = "a\r\n\tb\rc\x1b[2J\u202e\n"
	if got, want := asText(text), "a\n\tb"+`\rc\x1b[2J\u202e`+"\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got, want := asName(text), `a\r\n\tb\rc\x1b[2J\u202e\n`; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
