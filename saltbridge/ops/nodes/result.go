package nodes

import (
	"fmt"
	"maps"
	"slices"

	"saltbridge/saltbridge/kube/node"
	"saltbridge/saltbridge/op"
)

// changes is what a call did to a node.
type changes struct {
	Unschedulable op.Change `json:"unschedulable"`
	Evicted       []string  `json:"evicted"`
	// Marks has the new value of each label and annotation, or nil for one that is removed.
	Marks     map[string]any `json:"marks"`
	Untainted bool           `json:"untainted"`
}

// add leaves out saltbridge's own records.
func (c *changes) add(difference node.Difference) {
	c.Marks = neverNil(c.Marks)
	maps.Copy(c.Marks, difference.Labels)
	maps.Copy(c.Marks, difference.Annotations)
	maps.DeleteFunc(c.Marks, func(key string, _ any) bool { return node.IsNote(key) })
	c.Untainted = difference.Taints != nil
}

var (
	cordoned   = op.Change{Old: false, New: true}
	uncordoned = op.Change{Old: true, New: false}
)

// report is a node as a call leaves it.
type report struct {
	// node has no name if it could not be read.
	node    node.Node
	changes changes
	// staying gives the reason for each pod that a drain leaves on the node.
	staying map[string]string
	// notesWorkloads has the data list them even if there are none.
	notesWorkloads bool
}

func (r report) result() op.Result {
	result := op.Result{Changes: op.ChangesOf(r.changes)}
	if r.node.Name == "" {
		return result
	}
	result.Comment, result.Data = fmt.Sprintf("Node %s is not cordoned.", r.node.Name), nodeData(r.node)
	if r.node.Cordoned {
		result.Comment = fmt.Sprintf("Node %s is cordoned %s.", r.node.Name, cordonOwnership(r.node))
	}
	// wait_evicted reports a note that cannot be read.
	if noted, _ := r.node.Evicted(); len(noted) > 0 || r.notesWorkloads {
		result.Data["workloads"] = workloadNames(noted)
	}
	if r.staying != nil {
		result.Data["staying"] = r.staying
	}
	for _, pod := range slices.Sorted(maps.Keys(r.staying)) {
		if node.DeservesWarning(r.staying[pod]) {
			result.Warnings = append(result.Warnings, fmt.Sprintf("Pod %s stays on the node: %s", pod, r.staying[pod]))
		}
	}
	return result
}

func nodeData(current node.Node) map[string]any {
	data := map[string]any{
		"node": current.Name, "ready": current.Ready, "kubelet_version": current.KubeletVersion,
		"unschedulable": current.Cordoned, "cordon_owner": nil,
	}
	if current.CordonOwner != "" {
		data["cordon_owner"] = current.CordonOwner
	}
	return data
}

func cordonOwnership(current node.Node) string {
	if current.CordonOwner == "" {
		return "by someone other than saltbridge"
	}
	return fmt.Sprintf("for the owner %q", current.CordonOwner)
}
