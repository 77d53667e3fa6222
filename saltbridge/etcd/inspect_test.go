package etcd

import (
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

func TestLagIsCountedFromTheLatestTermsLeader(t *testing.T) {
	cluster := Cluster{Members: []Member{
		{Name: "deposed", ID: "a", Healthy: true, status: &pb.StatusResponse{Leader: 0xa, RaftTerm: 1, RaftIndex: 70, RaftAppliedIndex: 60}},
		{Name: "leader", ID: "b", Healthy: true, status: &pb.StatusResponse{Leader: 0xb, RaftTerm: 2, RaftIndex: 100, RaftAppliedIndex: 99}},
		{Name: "asked later", ID: "c", Healthy: true, status: &pb.StatusResponse{Leader: 0xb, RaftTerm: 2, RaftAppliedIndex: 103}},
		{Name: "silent", ID: "d"},
	}}
	cluster.findLeader()
	if cluster.Leader != "leader" {
		t.Errorf("the leader is %q", cluster.Leader)
	}
	for i, want := range []uint64{40, 1, 0, 0} {
		if member := cluster.Members[i]; member.Lag != want {
			t.Errorf("%s lags by %d, want %d", member.Name, member.Lag, want)
		}
	}
}
