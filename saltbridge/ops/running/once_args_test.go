package running

import (
	"testing"

	"saltbridge/saltbridge/op"
)

func TestAnEmptyOnceKeyIsRefused(t *testing.T) {
	for key, want := range map[any]onceKey{"": "", " \n": "", " v2\n": "v2", int64(0): "0"} {
		var args OnceArgs
		err := op.DecodeValue(map[string]any{"once_key": key}, &args)
		if args.OnceKey != want || (err == nil) != (want != "") {
			t.Errorf("%q: got %q, %v", key, args.OnceKey, err)
		}
	}
}
