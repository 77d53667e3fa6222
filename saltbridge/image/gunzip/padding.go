package gunzip

import "errors"

// IsNoMember reports whether reading failed where a member would have to begin.
// All members before that have passed their checksums.
func IsNoMember(err error) bool { return errors.Is(err, errHeader) }
