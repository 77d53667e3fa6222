package op

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"time"

	"saltbridge/saltbridge/scalar"
)

// Request is an operation with its arguments decoded.
type Request struct {
	*Operation
	// Name is the argument "name", if the operation has one.
	Name    string
	Timeout time.Duration
	// Secrets are the values of the secret arguments.
	Secrets []string

	args any
}

// Decode checks raw arguments against the declaration. A null is taken as
// absent, since that is what an unset pillar key renders to.
func (o *Operation) Decode(raw map[string]any) (*Request, error) {
	request := &Request{Operation: o}
	if err := request.decode(raw); err != nil {
		return nil, refusal(err)
	}
	return request, nil
}

// refusal gives its code to a fault in the arguments.
func refusal(err error) error {
	if errors.Is(err, scalar.ErrLimit) {
		return &Error{Code: LimitExceeded, Err: err}
	}
	return &Error{Code: BadArgument, Err: err}
}

func (r *Request) decode(raw map[string]any) error {
	var d decoder
	if err := checkKeys("", raw, r.Fields); err != nil {
		return err
	}
	for _, field := range r.Fields {
		if err := scalar.CheckWidth(raw[field.Name]); err != nil {
			return at(field.Name, err)
		}
	}
	last := len(r.Fields) - 1
	timeout := r.Fields[last]
	if err := d.field(timeout.Name, timeout, raw[timeout.Name], reflect.ValueOf(&r.Timeout).Elem()); err != nil {
		return err
	}
	if r.Timeout == 0 {
		return fmt.Errorf("argument %q: must be more than zero", timeout.Name)
	}
	own := maps.Clone(raw)
	delete(own, timeout.Name)
	args := reflect.New(r.argsType)
	if err := d.members("", r.Fields[:last], own, args.Elem()); err != nil {
		return err
	}
	r.args, r.Secrets = args.Interface(), d.secrets
	if name, ok := r.Field("name"); ok && name.goType.Kind() == reflect.String {
		r.Name = args.Elem().FieldByIndex(name.index).String()
		if name.Path && r.Name != "" {
			// Records are found by it, so a destination's slash must not count.
			r.Name = filepath.Clean(r.Name)
		}
	}
	return nil
}

// Locks names what the request works on.
func (r *Request) Locks() []string { return r.locks(r.args) }

// NoteTrigger calls Spec.NoteTrigger, if that is due.
func (r *Request) NoteTrigger(call *Call) error { return r.noteTrigger(call, r.args) }

// Plan inspects.
func (r *Request) Plan(ctx context.Context, call *Call) (*Plan, error) {
	return r.plan(ctx, call, r.args)
}
