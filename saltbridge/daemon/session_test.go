package daemon

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"saltbridge/saltbridge/job"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/wire"
)

type faultyArgs struct{}

func (*faultyArgs) Validate() error { panic("a fault in a parser") }

func TestAPanicOverArgumentsFailsOnlyThatCall(t *testing.T) {
	catalogue := op.Catalogue{}
	catalogue.Add(op.Declare(op.Spec[faultyArgs]{
		Info: op.Info{Function: "faulty", Help: "Panics.", Timeout: time.Minute},
		Plan: func(context.Context, *op.Call, *faultyArgs) (*op.Plan, error) { return &op.Plan{}, nil },
	}))
	s := &session{engine: &job.Engine{Options: job.Options{Catalogue: catalogue}}, log: slog.New(slog.DiscardHandler)}
	if outcome, err := s.do(t.Context(), wire.Request{ID: "a", Fun: "faulty"}, nil); err != nil || outcome.Code != op.Internal {
		t.Errorf("got %+v, %v", outcome, err)
	}
}
