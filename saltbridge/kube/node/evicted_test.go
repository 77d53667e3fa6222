package node

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestADrainAfterAnUncordonKeepsTheWorkloadsThatHaveNotComeBack(t *testing.T) {
	object := &corev1.Node{}
	lost := []Workload{{Namespace: "apps", Kind: "deployment", Name: "shop", Available: 3}}
	for _, evicted := range [][]Workload{lost, nil} {
		if err := NoteEvicted(evicted)(object); err != nil {
			t.Fatal(err)
		}
	}
	if noted, err := summarize(object).Evicted(); err != nil || !slices.Equal(noted, lost) {
		t.Fatalf("got %v, %v", noted, err)
	}
}
