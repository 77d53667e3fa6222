package config

import (
	"strings"
	"testing"
)

func TestCommentedOutEntriesReadAsEmptyOnes(t *testing.T) {
	config, err := Parse("# saltbridge\n---\nmax_jobs: 3\nregistries:\n  example.com:\n    # plain_http: true\nregistry_no_proxy:\n  # - a\n---\n")
	if err != nil || config.MaxJobs != 3 || len(config.RegistryHosts) != 1 || config.RegistryHosts["example.com"].PlainHTTP {
		t.Errorf("got %+v, %v", config, err)
	}
}

func TestAProxysPasswordIsNeverQuoted(t *testing.T) {
	for _, text := range []string{
		"registry_proxy:http://u:PLANTED@proxy",
		"{registry_proxy:http://u:PLANTED@proxy}",
		"{registry_proxy: http://u:a,PLANTED@proxy}",
		"registry_proxy: http://u:PLANTED%zz@proxy",
		"registry_proxy: [http://u:PLANTED@proxy]",
		"registry_proxy: *PLANTED",
	} {
		if _, err := Parse(text); err == nil || strings.Contains(err.Error(), "PLANTED") {
			t.Errorf("%q: got %v", text, err)
		}
	}
}
