package apiserver

import (
	"bytes"
	"context"
	"errors"
	"path"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"k8s.io/apimachinery/pkg/util/version"

	"saltbridge/saltbridge/kube"
)

const (
	deprecatedMetric = "apiserver_requested_deprecated_apis"
	// metricsTime allows for the many megabytes of a large cluster's server.
	metricsTime = 30 * time.Second
)

// RemovedAPIs returns the APIs that the server was asked for since it started, and
// that target lacks. It maps names such as "batch/v1beta1/cronjobs" to the release that removes them.
func (s Server) RemovedAPIs(ctx context.Context, c *kube.Client, target *version.Version) (map[string]string, error) {
	metrics, err := s.get(ctx, c, "/metrics", metricsTime)
	if err != nil {
		return nil, err
	}
	return removedAPIs(metrics, target)
}

func removedAPIs(metrics []byte, target *version.Version) (map[string]string, error) {
	var wanted bytes.Buffer
	for line := range bytes.Lines(metrics) {
		if bytes.HasPrefix(line, []byte(deprecatedMetric+"{")) {
			wanted.Write(line)
		}
	}
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(&wanted)
	if err != nil {
		return nil, errors.New("gives metrics that cannot be read")
	}
	removed := map[string]string{}
	for _, metric := range families[deprecatedMetric].GetMetric() {
		labels := map[string]string{}
		for _, label := range metric.GetLabel() {
			labels[label.GetName()] = label.GetValue()
		}
		// An API may be deprecated with no release named for its removal.
		if release, err := version.ParseGeneric(labels["removed_release"]); err == nil && target.AtLeast(release) {
			removed[path.Join(labels["group"], labels["version"], labels["resource"])] = labels["removed_release"]
		}
	}
	return removed, nil
}
