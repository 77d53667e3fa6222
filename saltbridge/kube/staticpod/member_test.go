package staticpod

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"saltbridge/saltbridge/etcd"
)

func TestAMemberIsKnownHoweverItIsStarted(t *testing.T) {
	for keys, want := range map[string]string{
		"command: [etcd, --name=a]": "a",
		"command: [/usr/local/bin/etcd], env: [{name: ETCD_NAME, value: a}]": "a",
		`command: [sh, -c, 'exec etcd --name "a"']`:                          "a",
		"command: [etcd, grpc-proxy, start]":                                 "none",
		"command: [etcdctl, snapshot, save, /var/lib/etcd]":                  "none",
		"command: [backup, --from, etcd]":                                    "none",
		"command: [kube-apiserver, --etcd-servers=x]":                        "none",
	} {
		got := "none"
		if m := memberOf(mustParse(t, podWith(keys))); m != nil {
			got = m.setting("name")
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", keys, got, want)
		}
	}
}

func TestWhenTheFirstMemberMayStop(t *testing.T) {
	// A member is healthy, answers without a quorum, or is silent.
	for members, want := range map[string]string{
		"hhh": "yes", "shh": "yes", "hhhhs": "yes", "sas": "yes",
		"hhs": "no", "hhhss": "no", "shs": "no",
		"h": "with downtime", "hh": "with downtime", "ass": "with downtime",
	} {
		cluster := &etcd.Cluster{}
		for i, state := range members {
			member := etcd.Member{ID: strings.Repeat("1", i+1), Healthy: state == 'h'}
			if state != 's' {
				member.Version = "3.6.5"
			}
			cluster.Members = append(cluster.Members, member)
		}
		got := "no"
		if cluster.MayStop(cluster.Members[0], false) == nil {
			got = "yes"
		} else if cluster.MayStop(cluster.Members[0], true) == nil {
			got = "with downtime"
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", members, got, want)
		}
	}
}

func TestTheWayBackNeedsTheSameMinorVersion(t *testing.T) {
	running := func(image string) *member { return &member{container: corev1.Container{Image: image}} }
	for image, want := range map[string]bool{
		"r:5000/etcd:3.5.21-0": true, "etcd:v3.5.9": true, "etcd:3.5.22@sha256:0": true,
		"etcd:3.6.5-0": false, "etcd:3.50.0": false, "etcd@sha256:0": false, "r:5000/etcd": false,
	} {
		if why := whyNoWayBack(running("r:5000/etcd:3.5.21-0"), running(image)); (why == "") != want {
			t.Errorf("%s: %q", image, why)
		}
	}
}

func TestPodsWithSimilarNamesAreToldApart(t *testing.T) {
	named := func(name string) *cri.PodSandbox {
		return &cri.PodSandbox{Metadata: &cri.PodSandboxMetadata{Namespace: "n", Name: name}}
	}
	all := []*cri.PodSandbox{named("etcd-ctl1"), named("etcd-events-ctl1")}
	for node, others := range map[string][]podName{"ctl1": nil, "not what the cloud calls it": {{"n", "etcd-events"}}} {
		if own := (podName{"n", "etcd"}); !isPod(own, node, others, all, all[0]) || isPod(own, node, others, all, all[1]) {
			t.Errorf("confused on the node %q", node)
		}
	}
}
