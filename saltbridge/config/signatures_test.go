package config

import "testing"

func TestAPrefixThatMayBeAnImageWithATagIsRefused(t *testing.T) {
	for prefix, refused := range map[string]bool{
		"postgres:16": true, "postgres": false, "registry:5000/": false, "localhost:5000": false, "r.test:5000": false,
	} {
		signatures := Signatures{Verify: map[string]Verify{prefix: {Key: []string{"/key"}}}}
		if _, err := signatures.Rules(); (err != nil) != refused {
			t.Errorf("%s: got %v", prefix, err)
		}
	}
}
