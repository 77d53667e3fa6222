package job

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"saltbridge/saltbridge/op"
)

func (p process) listed(args map[string]any) (rows []map[string]any, outcome Outcome) {
	outcome = p.do(Submission{ID: NewID(), Function: "jobs", Args: args})
	jobs, _ := outcome.Data["jobs"].([]any)
	for _, job := range jobs {
		rows = append(rows, job.(map[string]any))
	}
	return rows, outcome
}

func TestJobsAreFiltered(t *testing.T) {
	w := newWorld(t)
	w.apply = func(_ context.Context, _ *op.Call, args *workArgs) error {
		if args.Value == "bad" {
			return errors.New("refused")
		}
		return nil
	}
	first := w.start()
	fromSalt, inBackground := call("a", "set", "/opt/app/conf", "bad"), call("b", "poke", "x[1]", "1")
	fromSalt.JID, fromSalt.StateID, inBackground.Async = "20260131080000123456", "conf", true
	first.do(fromSalt)
	first.do(inBackground)
	first.do(call("w", "wait", "b", ""))
	first.do(call("c", "set", "/opt/tool", "1"))
	first.exit()

	p := w.start()
	type args = map[string]any
	for _, c := range []struct {
		args args
		want string
	}{
		{args{}, "c b a"},
		{args{"function": "set"}, "c a"},
		{args{"function": []any{"saltbridge.poke", "run"}}, "b"},
		{args{"name": "/opt/*"}, "c a"},
		{args{"name": "/opt/tool/"}, "c"},
		{args{"name": "x[1]"}, "b"},
		{args{"status": "failed", "limit": int64(1)}, "a"},
		{args{"background": true}, "b"},
		{args{"since": "7d", "until": int64(0)}, "c b a"},
		{args{"until": "1h"}, ""},
		{args{"since": "2020-01-31 08:00"}, "c b a"},
		{args{"since": "2999-01-31T08:00:00+01:00"}, ""},
	} {
		rows, outcome := p.listed(c.args)
		var ids []string
		for _, row := range rows {
			ids = append(ids, row["id"].(string))
		}
		if outcome.Failed() || !slices.Equal(ids, strings.Fields(c.want)) {
			t.Errorf("%v: got %v, %s", c.args, ids, outcome.Comment)
		}
	}
	rows, _ := p.listed(args{"status": "failed"})
	if row := rows[0]; row["jid"] != fromSalt.JID || row["state"] != "conf" || row["finished"] == nil || row["code"] == nil {
		t.Errorf("got %v", row)
	}
	for _, wrong := range []args{{"function": "sett"}, {"status": "done"}, {"since": "yesterday"}, {"since": "1h", "until": "2h"}} {
		if _, outcome := p.listed(wrong); outcome.Code != op.BadArgument {
			t.Errorf("%v: got %+v", wrong, outcome)
		}
	}
}
