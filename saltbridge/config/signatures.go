package config

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"saltbridge/saltbridge/image/policy"
)

// Signatures holds the policy on who must have signed an image.
type Signatures struct {
	Verify map[string]Verify `arg:"verify" help:"The signature that images must have, by prefix: HOST[:PORT][/PATH], the absolute path of bundles and layouts, or * for all others. The longest prefix counts, and no call can weaken it."`
}

// Verify is an entry of the policy, and a call's argument of that name.
type Verify struct {
	Key []string `arg:"key,required,path" help:"A file of cosign's public keys on this host, or a list of files. A signature by any one of the keys will do."`
}

// nameAndTag matches postgres:16, which would be taken for a host, and cover no image.
var nameAndTag = regexp.MustCompile(`^\s*[\w-]+:\d+\s*$`)

// Rules returns the policy, in an order that does not change.
func (s *Signatures) Rules() (rules []policy.Rule, err error) {
	for i, text := range slices.Sorted(maps.Keys(s.Verify)) {
		prefix, err := policy.ParsePrefix(text)
		if err == nil && nameAndTag.MatchString(text) && !strings.HasPrefix(text, "localhost:") {
			err = errors.New("it could be an image with a tag; leave the tag out, or end a host and port with a slash")
		}
		if err != nil {
			return nil, fmt.Errorf("verify: prefix %d in alphabetical order: %w", i+1, err)
		}
		if len(s.Verify[text].Key) == 0 {
			return nil, fmt.Errorf("verify: %s needs a key", prefix)
		}
		rules = append(rules, policy.Rule{Prefix: prefix, Keys: s.Verify[text].Key})
	}
	return rules, nil
}
