package job

import (
	"context"
	"time"

	"saltbridge/saltbridge/op"
)

// AnswerQuery answers a query that needs neither an engine nor a state folder.
func AnswerQuery(ctx context.Context, query *op.Operation, args map[string]any) Outcome {
	request, err := query.Decode(args)
	if err != nil {
		return Failure(err)
	}
	now := time.Now()
	r := record{Started: now, Deadline: now.Add(request.Timeout)}
	ctx, cancel := context.WithDeadline(ctx, r.Deadline)
	defer cancel()
	var end ending
	plan, err := request.Plan(ctx, &op.Call{Progress: func(op.Progress) {}})
	if end.err = err; plan != nil {
		end.Result = plan.Result
	}
	return outcomeOf(ctx, query, r, end)
}
