// Package container runs a container to completion on Docker or containerd,
// in steps that another process can take over after a crash.
package container
