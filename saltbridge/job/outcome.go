package job

import "saltbridge/saltbridge/op"

// Outcome is a job's answer, as callers and the history get it.
type Outcome struct {
	// Result is nil for a dry run that would change something.
	Result   *bool    `json:"result"`
	Changes  Values   `json:"changes"`
	Comment  string   `json:"comment"`
	Data     Values   `json:"data"`
	Code     op.Code  `json:"code,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

// Failure is the outcome of a call that did nothing.
func Failure(err error) Outcome {
	return Outcome{Result: new(false), Changes: Values{}, Comment: err.Error(), Data: op.DetailsOf(err), Code: op.CodeOf(err)}
}

// Failed reports whether Result is false.
func (o Outcome) Failed() bool { return o.Result != nil && !*o.Result }
