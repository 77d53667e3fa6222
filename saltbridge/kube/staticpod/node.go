package staticpod

import (
	"cmp"
	"context"
	"slices"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"saltbridge/saltbridge/etcd"
	"saltbridge/saltbridge/kubelet"
	"saltbridge/saltbridge/run"
)

// Caller is what a job needs from whoever runs it.
type Caller struct {
	Ledger Ledger
	// RuntimeSocket serves when the kubelet names none.
	RuntimeSocket  string
	Progress, Warn func(string)
	// Record durably stores what Resume needs.
	Record func(Work) error
	// HandsOver reports whether ctx has ended only so that Resume may go on.
	HandsOver func(ctx context.Context) bool
}

// Node is this host's kubelet and runtime, for the length of one call.
type Node struct {
	Caller
	runtime *criClient
	kubelet hostKubelet
	name    string
}

// Open finds the kubelet's runtime. It does not connect yet.
func Open(caller Caller) (*Node, error) {
	socket, err := kubelet.FindRuntimeSocket()
	if err != nil {
		return nil, err
	}
	n := &Node{Caller: caller, kubelet: findKubelet()}
	if n.name, err = kubelet.NodeName(n.kubelet.command); err != nil {
		return nil, err
	}
	if n.runtime, err = dialRuntime(cmp.Or(socket, caller.RuntimeSocket)); err != nil {
		return nil, err
	}
	return n, nil
}

// Close ends the connection to the runtime.
func (n *Node) Close() { _ = n.runtime.connection.Close() }

// Options say how carefully a pod is stopped, and how long it has to come up.
type Options struct {
	ReadyWithin time.Duration `json:"ready_within"`
	StableFor   time.Duration `json:"stable_for"`
	// WaitFor is how long etcd has to become able to spare the member.
	WaitFor       time.Duration `json:"wait_for"`
	AllowDowntime bool          `json:"allow_downtime"`
	Etcd          etcd.Target   `json:"etcd"`
}

// Work is the stored account of a change. It holds no secret.
type Work struct {
	Options
	Path string `json:"path"`
	// Pods has the pod's name, and its old one if that differs.
	Pods    []podName `json:"pods"`
	Changes Changes   `json:"changes"`
	// Began is zero until the pod is about to be touched.
	Began time.Time `json:"began,omitzero"`
	// Stamp is that of the new manifest, and empty when the file stays as it is.
	Stamp string `json:"stamp,omitempty"`
	// Replaced lists the containers from before, and WasRunning says that one of them ran.
	Replaced   []string `json:"replaced,omitempty"`
	WasRunning bool     `json:"was_running,omitempty"`
	// HadQuorum and LackedQuorum are both false if etcd could not be asked.
	HadQuorum    bool `json:"had_quorum,omitempty"`
	LackedQuorum bool `json:"lacked_quorum,omitempty"`
	// NoWayBack is why the old manifest must not be put back.
	NoWayBack string `json:"no_way_back,omitempty"`
	// Failure is why it is being put back.
	Failure string `json:"failure,omitempty"`
}

// job works on one pod.
type job struct {
	*Node
	Work
	// manifest is what is to run, and old what ran before. Either is nil if its file cannot be read.
	manifest, old *Manifest
	// member is nil unless the pod runs etcd.
	member *member
	masker *run.Masker
	// others are the rest of the folder's pods.
	others []podName
	known  entry
	inputs []input
}

// sandboxes lists those of the pod, under its old name too.
func (j *job) sandboxes(ctx context.Context) ([]sandbox, error) {
	return j.runtime.sandboxes(ctx, func(all []*cri.PodSandbox, one *cri.PodSandbox) bool {
		return slices.ContainsFunc(j.Pods, func(name podName) bool { return isPod(name, j.name, j.others, all, one) })
	})
}
