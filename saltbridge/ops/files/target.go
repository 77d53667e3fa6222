package files

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"saltbridge/saltbridge/install"
	"saltbridge/saltbridge/op"
	"saltbridge/saltbridge/ops/arg"
	"saltbridge/saltbridge/ops/installing"
	"saltbridge/saltbridge/scalar"
)

// refuseBlank is for arguments that choose files. Taken as unset, the blank text
// of an unset variable would choose more files, or another revision.
func refuseBlank(value any) error {
	if text, ok := value.(string); ok && strings.TrimSpace(text) == "" {
		return errors.New("is empty; check the variable that it comes from, or leave it out")
	}
	return nil
}

// choice names a release or a revision. Like ownerName and pathOrID, it sees
// blank text only in a verbatim argument.
type choice arg.Word

func (*choice) ArgType() string { return new(arg.Word).ArgType() }

func (c *choice) DecodeArg(value any) error {
	return cmp.Or(refuseBlank(value), (*arg.Word)(c).DecodeArg(value))
}

type ownerName string

func (*ownerName) ArgType() string { return "text" }

func (o *ownerName) DecodeArg(value any) error {
	text, err := arg.DecodeText(value)
	*o = ownerName(text)
	return cmp.Or(refuseBlank(value), err)
}

// pathOrID is the name of a call that can select files in other ways too. Salt
// gives a state its ID as its name, which is then no path.
type pathOrID string

func (*pathOrID) ArgType() string { return "text" }

func (p *pathOrID) DecodeArg(value any) error {
	text, err := arg.DecodeText(value)
	if text = scalar.Trim(text); filepath.IsAbs(text) {
		text = filepath.Clean(text)
	}
	*p = pathOrID(text)
	return cmp.Or(refuseBlank(value), err)
}

// path is empty where the name is only a state's ID, beside another selection.
func (p pathOrID) path(call *op.Call, selectsOtherwise bool, others string) (string, error) {
	switch name := string(p); {
	case filepath.IsAbs(name):
		return name, nil
	case selectsOtherwise && (name == "" || call.StateID != ""):
		return "", nil
	case name == "":
		return "", op.Errorf(op.BadArgument, `argument "name": required, but missing or empty; give a path, or %s`, others)
	default:
		return "", op.Errorf(op.BadArgument, `argument "name": want an absolute path, got %q; give a path, or %s`, name, others)
	}
}

func targetLocks(name pathOrID, release choice) (locks []string) {
	if filepath.IsAbs(string(name)) {
		locks = installing.Locks(string(name))
	}
	if release != "" {
		locks = append(locks, "release:"+string(release))
	}
	return locks
}

// aftermath adds to the result of a rollback or an uninstall what the operator has yet to do.
func (f *Family) aftermath(outcome install.Outcome, result *op.Result, unitAdvice, stateAdvice string) {
	var paths []string
	for _, change := range outcome.Changes {
		paths = append(paths, change.Path)
	}
	units, states := []string{}, []string{}
	if len(paths) > 0 {
		units, states = append(units, f.Units.UnitsUsing(paths)...), append(states, outcome.States...)
	}
	result.Data["units"], result.Data["reinstalled_by"] = units, states
	if len(units) > 0 {
		result.Comment += fmt.Sprintf("\n%s: %s", unitAdvice, strings.Join(units, ", "))
	}
	if len(states) > 0 {
		result.Comment += fmt.Sprintf("\n%s: %s", stateAdvice, strings.Join(states, ", "))
	}
}
