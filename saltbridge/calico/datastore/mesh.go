package datastore

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strconv"
)

// meshSample is how many of an API server's nodes are looked at.
const meshSample = 20

// HasMesh reports whether the datastore shows a node-to-node mesh of two nodes
// or more, in which each has a peer. What cannot be read shows none, and so does
// Calico 2.
func (c *Config) HasMesh(ctx context.Context, datastoreType string) bool {
	switch datastoreType {
	case EtcdV3:
		client, err := c.OpenV3(ctx)
		if err != nil {
			return false
		}
		defer client.Close()
		store := etcdResources{c, client}
		nodes, err := store.list(ctx, "nodes")
		return err == nil && formMesh(nodes) && meshIsOn(ctx, store)
	case Kubernetes:
		classic, err := c.openKubernetes()
		if err != nil {
			return false
		}
		native := classic
		classic.group, native.group = classicGroup, nativeGroup
		return formMesh(classic.someNodes(ctx)) && meshIsOn(ctx, classic) && meshIsOn(ctx, native)
	}
	return false
}

func meshIsOn(ctx context.Context, store resources) bool {
	configurations, err := store.list(ctx, "bgpconfigurations")
	return err == nil && !slices.ContainsFunc(configurations, func(r resource) bool {
		return r.Spec.NodeToNodeMeshEnabled != nil && !*r.Spec.NodeToNodeMeshEnabled
	})
}

// formMesh is false with any route reflector, since that stays out of the mesh.
func formMesh(nodes []resource) bool {
	speakers := 0
	for _, node := range nodes {
		bgp, notes := node.Spec.BGP, node.Metadata.Annotations
		if cmp.Or(bgp.RouteReflectorClusterID, notes["projectcalico.org/RouteReflectorClusterID"]) != "" {
			return false
		}
		if cmp.Or(bgp.IPv4Address, bgp.IPv6Address, notes["projectcalico.org/IPv4Address"], notes["projectcalico.org/IPv6Address"]) != "" {
			speakers++
		}
	}
	return speakers > 1
}

// someNodes reads Kubernetes' own nodes, in whose annotations Calico keeps its settings.
func (k kubeResources) someNodes(ctx context.Context) []resource {
	body, err := k.client.Get().AbsPath("/api/v1/nodes").Param("limit", strconv.Itoa(meshSample)).DoRaw(ctx)
	var list struct{ Items []resource }
	if err != nil || json.Unmarshal(body, &list) != nil {
		return nil
	}
	return list.Items
}
