package pod

import (
	"errors"

	"saltbridge/saltbridge/scalar"
)

// modeReader reads the permissions of a volume's files.
type modeReader func(value any) (int64, error)

const widestMode = 0o777

var errUnclearMode = errors.New("cannot tell whether the number is octal or decimal; quote the octal digits, as in '0400'")

// readMode takes text as octal. A number is octal if Salt has dropped its
// leading zero, and decimal if it comes from JSON or from kubectl, so it is
// taken in the one way that makes sense: both 400 and 256 are 0400.
func readMode(value any) (int64, error) {
	bits, octalErr := scalar.Mode(value)
	octal, isOctal := int64(bits), octalErr == nil && bits <= widestMode
	decimal, decimalErr := scalar.Integer(value)
	_, isText := value.(string)
	isDecimal := !isText && decimalErr == nil && decimal >= 0 && decimal <= widestMode
	switch {
	case !isOctal && !isDecimal:
		return 0, errors.New("want a mode from '0000' to '0777'")
	case !isDecimal, isOctal && octal == decimal:
		return octal, nil
	case !isOctal:
		return decimal, nil
	case isUsable(octal) == isUsable(decimal):
		return 0, errUnclearMode
	case isUsable(octal):
		return octal, nil
	}
	return decimal, nil
}

// isUsable reports whether the owner can read, nobody has a right that the
// owner lacks, and nobody can write without reading.
func isUsable(mode int64) bool {
	const read, write = 4, 2
	owner := mode >> 6
	for _, rights := range []int64{mode >> 3 & 7, mode & 7} {
		if rights&^owner != 0 || rights&(read|write) == write {
			return false
		}
	}
	return owner&read != 0
}

// readModeAsDecimal serves TokenManifest.
func readModeAsDecimal(value any) (int64, error) {
	if _, isText := value.(string); isText {
		return readMode(value)
	}
	return scalar.Integer(value)
}
