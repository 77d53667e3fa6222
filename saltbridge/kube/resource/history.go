package resource

import (
	"context"
	"encoding/json"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
)

// LastState returns an object as it was when it was deleted, some time after
// the resourceVersion. It returns nil if the server no longer knows.
func (c *Client) LastState(ctx context.Context, ref Ref, resourceVersion string) *Object {
	events, err := c.cluster.API.REST().Get().AbsPath(Ref{Type: ref.Type, Namespace: ref.Namespace}.path()).
		SetHeader("Accept", "application/json").
		Param("watch", "true").Param("resourceVersion", resourceVersion).Param("timeoutSeconds", "5").
		Param("fieldSelector", fields.OneTermEqualSelector("metadata.name", ref.Name).String()).
		Stream(ctx)
	if err != nil {
		return nil
	}
	defer func() { _ = events.Close() }()
	for decoder := json.NewDecoder(events); ; {
		var event struct {
			Type   watch.EventType `json:"type"`
			Object *Object         `json:"object"`
		}
		if decoder.Decode(&event) != nil {
			return nil
		}
		if event.Type == watch.Deleted {
			return event.Object
		}
	}
}
