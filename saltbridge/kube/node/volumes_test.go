package node

import (
	"net/http"
	"testing"

	"saltbridge/saltbridge/kube/kubetest"
)

func TestAServerWithoutAttachmentsHasNoneToWaitFor(t *testing.T) {
	for status, passes := range map[int]bool{http.StatusNotFound: true, http.StatusBadRequest: false} {
		client := kubetest.Scripted(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })
		if err := AwaitDetached(t.Context(), client, "n", func(string) {}); (err == nil) != passes {
			t.Errorf("with the status %d: %v", status, err)
		}
	}
}
