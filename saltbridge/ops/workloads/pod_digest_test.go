package workloads

import (
	"encoding/json"
	"os"
	"testing"

	"saltbridge/saltbridge/once"
	"saltbridge/saltbridge/op"
)

// The tokens in the file are the names of the records that 4567a62 wrote for those arguments.
func TestPodTokensAreThoseOfFormat1(t *testing.T) {
	var stored struct {
		Key               []byte
		Server, Namespace string
		Tokens            map[string]map[string]any
	}
	text, err := os.ReadFile("testdata/pod_tokens.json")
	if err != nil || json.Unmarshal(text, &stored) != nil || len(stored.Tokens) == 0 {
		t.Fatalf("cannot read the tokens: %v", err)
	}
	for want, raw := range stored.Tokens {
		var args podArgs
		if err := op.DecodeValue(raw, &args); err != nil {
			t.Fatal(err)
		}
		if got := podToken(once.Store{Key: stored.Key}, &args, stored.Server, stored.Namespace, nil); got != want {
			t.Errorf("%s would run again: got the token %s, want %s", args.Name, got, want)
		}
	}
}
