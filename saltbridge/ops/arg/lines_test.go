package arg

import "testing"

func TestAListEntryWithSeveralAssignmentsIsRefused(t *testing.T) {
	for text, refused := range map[string]bool{
		"A=1\nB=2 #c": true, "A=1\nB='open": true, "A=line one\nline two": false, "KEY=-----BEGIN-----\nQQ==\n-----END-----\n": false,
	} {
		if err := new(Environment).DecodeArg([]any{text}); (err != nil) != refused {
			t.Errorf("%q: got %v", text, err)
		}
	}
}
