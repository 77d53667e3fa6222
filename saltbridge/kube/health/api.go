package health

import (
	"context"

	"saltbridge/saltbridge/check"
	"saltbridge/saltbridge/kube/apiserver"
)

func (l *look) checkAPI(ctx context.Context) check.Finding {
	var servers []apiserver.Server
	pods, err := l.listControlPods(ctx)
	if err == nil {
		servers, err = apiserver.Locate(ctx, l.Client, pods, l.APIServers)
	}
	if err != nil {
		return cannotList(ctx, "API servers through "+l.Client.Server(), err)
	}
	tally := newTally()
	for _, server := range apiserver.Probe(ctx, l.Client, servers) {
		tally.add(server.String(), server.Fault, l.tolerates(server.Node, server.URL))
	}
	return tally.finding("API servers are ready")
}
