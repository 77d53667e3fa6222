package running

import (
	"context"
	"maps"
	"strings"

	"saltbridge/saltbridge/container"
)

type maskEnvironmentKey struct{}

// MaskingEnvironment has the run treat its plain variables like those of an env
// file. The arguments stay as they are, since once knows a run by them.
func MaskingEnvironment(ctx context.Context) context.Context {
	return context.WithValue(ctx, maskEnvironmentKey{}, true)
}

func maskEnvironmentIfAsked(ctx context.Context, spec *container.Spec) {
	if ctx.Value(maskEnvironmentKey{}) == nil {
		return
	}
	variables := map[string]string{}
	maps.Copy(variables, spec.Secrets.FromFiles)
	for _, pair := range spec.Env {
		name, value, _ := strings.Cut(pair, "=")
		variables[name] = value
	}
	spec.Env, spec.Secrets.FromFiles = nil, variables
}
