// Package op says what an operation is: its arguments, plan, result and error
// codes. The CLI, the Python wrappers and the reference pages all follow from
// one Spec.
package op

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"
)

// Kind says how an operation behaves when it is called again.
type Kind string

const (
	// State converges: a second call reports no changes.
	State Kind = "state"
	// Action runs on every call.
	Action Kind = "action"
	// Query only reads.
	Query Kind = "query"
)

// Info is the part of a declaration that does not depend on the argument type.
type Info struct {
	// Function is the name on the wire, in the CLI and in salt-call.
	Function string
	// State is the name of the Salt state, if there is one.
	State string
	Kind  Kind
	// Help is Markdown; its first line is a summary.
	Help string
	// Example holds the words that follow the function's name in a shell.
	Example string
	// StateExample is a whole SLS block.
	StateExample string
	// Timeout applies when the call gives none.
	Timeout time.Duration
	// Codes gives a stable code to a driver's sentinel errors.
	Codes map[error]Code
	// JoinsByContent lets an identical request join a running job.
	JoinsByContent bool
	// Redelivers keeps changes unreported until the caller acknowledges them.
	Redelivers bool
	// RunsOnFullDisk lets the job spend the reserved space, and run unrecorded
	// if that is not enough.
	RunsOnFullDisk bool
}

// Spec declares an operation whose arguments are the struct A. See Field for
// the struct's tags. The argument "timeout" is added to every operation.
type Spec[A any] struct {
	Info
	// Locks names what the job works on, as in "path:/usr/bin/x" or
	// "unit:kubelet.service". Jobs that share a name queue up.
	Locks func(args *A) []string
	// NoteTrigger, if set, is called for a triggered job before it queues, and
	// never in a dry run. A watch fires only once, so an operation that must act
	// on it even after this job has failed stores that here.
	NoteTrigger func(call *Call, args *A) error
	// Plan inspects, and must change nothing.
	Plan func(ctx context.Context, call *Call, args *A) (*Plan, error)
	// Recover settles a job whose process died after Call.Record. It has the
	// job's locks, deadline and facts, but not its arguments. It returns the
	// real outcome, ErrUndone or ErrInterrupted. A job that had recorded no
	// facts yet is taken as undone. When Recover is nil, a State is taken as
	// undone and an Action as interrupted.
	Recover func(ctx context.Context, call *Call, facts Facts) (Result, error)
}

// Operation is a Spec with its argument type erased.
type Operation struct {
	Info
	// Family is the title under which the catalogue has it.
	Family string
	Fields []Field
	// Recover is Spec.Recover.
	Recover func(ctx context.Context, call *Call, facts Facts) (Result, error)

	argsType    reflect.Type
	locks       func(args any) []string
	noteTrigger func(call *Call, args any) error
	plan        func(ctx context.Context, call *Call, args any) (*Plan, error)
}

// Declare turns a Spec into an Operation. It panics on a malformed
// declaration, which any test of the catalogue reveals.
func Declare[A any](spec Spec[A]) *Operation {
	if spec.Function == "" || spec.Help == "" || spec.Timeout <= 0 || spec.Plan == nil {
		panic(fmt.Sprintf("operation %q needs a function name, help, a timeout and a plan", spec.Function))
	}
	argsType := reflect.TypeFor[A]()
	return &Operation{
		Info:     spec.Info,
		Fields:   append(fieldsOf(argsType), timeoutField(spec.Timeout)),
		Recover:  spec.Recover,
		argsType: argsType,
		locks: func(args any) []string {
			if spec.Locks == nil {
				return nil
			}
			return spec.Locks(args.(*A))
		},
		noteTrigger: func(call *Call, args any) error {
			if spec.NoteTrigger == nil || !call.Triggered || call.Test {
				return nil
			}
			return spec.NoteTrigger(call, args.(*A))
		},
		plan: func(ctx context.Context, call *Call, args any) (*Plan, error) {
			return spec.Plan(ctx, call, args.(*A))
		},
	}
}

// Summary is the first line of the help.
func (o *Operation) Summary() string {
	summary, _, _ := strings.Cut(o.Help, "\n")
	return summary
}

// Field returns the argument of that name.
func (o *Operation) Field(name string) (Field, bool) {
	return findField(o.Fields, name)
}

// CodeOf returns the stable code for an error that the operation returned.
func (o *Operation) CodeOf(err error) Code {
	var coded *Error
	if errors.As(err, &coded) {
		return coded.Code
	}
	return cmp.Or(o.sentinelCode(err), CodeOf(err))
}

// sentinelCode takes the first of several joined errors as the cause, and
// never depends on the order of the map.
func (o *Operation) sentinelCode(err error) (found Code) {
	var joined interface{ Unwrap() []error }
	if errors.As(err, &joined) {
		for _, part := range joined.Unwrap() {
			found = cmp.Or(found, o.sentinelCode(part))
		}
	}
	if found != "" {
		return found
	}
	for sentinel, code := range o.Codes {
		if errors.Is(err, sentinel) && (found == "" || code < found) {
			found = code
		}
	}
	return found
}
