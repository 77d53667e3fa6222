package conformance

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/client-go/rest"
)

// Upstream is the repository of the Kubernetes project's own image.
const Upstream = "registry.k8s.io/conformance"

// ResultsDir is where the image writes unless it is told otherwise.
const ResultsDir = "/tmp/results"

var serverVersion = regexp.MustCompile(`^v?(\d+\.\d+\.\d+(?:-(?:alpha|beta|rc)\.\d+)?)([-.][\w.-]+)?(?:\+.*)?$`)

// Image names the image for a server's version. A vendor's suffix, as in
// v1.11.3-4, stays in the tag, except for Upstream, which has no such tags.
// What follows a plus sign cannot be part of a tag.
func Image(repository, version string) (string, error) {
	match := serverVersion.FindStringSubmatch(version)
	if match == nil {
		return "", fmt.Errorf("cannot derive a tag from the server's version %q; give an image", version)
	}
	if repository = strings.TrimRight(strings.TrimPrefix(repository, "docker://"), "/"); repository == Upstream {
		return repository + ":v" + match[1], nil
	}
	return repository + ":v" + match[1] + match[2], nil
}

var dryRunFlag = regexp.MustCompile(`(?i)-(?:ginkgo\.)?dry-?run(=(?:false|f|0)\b)?`)

// IsDryRun reports whether the variables make Ginkgo pass its specs unrun.
func IsDryRun(environment map[string]string) bool {
	flags := dryRunFlag.FindAllStringSubmatch(environment["E2E_EXTRA_ARGS"]+" "+environment["E2E_EXTRA_GINKGO_ARGS"], -1)
	return environment["E2E_DRYRUN"] != "" || slices.ContainsFunc(flags, func(flag []string) bool { return flag[1] == "" })
}

// CredentialFiles lists a kubeconfig and the files that it refers to. Mounted
// at their own paths they work in the container, and no secret is copied.
func CredentialFiles(kubeconfig string, config *rest.Config) []string {
	files := []string{kubeconfig, config.CAFile, config.CertFile, config.KeyFile, config.BearerTokenFile}
	slices.Sort(files)
	return slices.DeleteFunc(slices.Compact(files), func(path string) bool { return path == "" })
}
